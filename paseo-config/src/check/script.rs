//! Shell text holds no markers, but can still run a variable or its input, as `eval "$TITLE"` does.
//!
//! This splits the text into simple commands, for [`code`] to judge. It looks for slips, and is no full shell parser.

use std::collections::HashSet;
use std::ops::Range;

use super::code::{self, Word};

/// Untrusted text that shell text would run.
pub(crate) struct Misuse {
    /// The variable, in the text. `None` if it is standard input.
    pub(crate) variable: Option<Range<usize>>,
    /// The program that would run it. `None` if it is the program.
    pub(crate) program: Option<String>,
}

const KEYWORDS: [&str; 12] = ["!", "{", "}", "do", "elif", "else", "export", "if", "local", "then", "until", "while"];
/// They leave standard input to a later command.
const NOT_READING: [&str; 11] = [":", "[", "[[", "cd", "echo", "mkdir", "printf", "set", "source", "test", "trap"];
/// They print their arguments or their input as it is.
const COPYING: [&str; 4] = ["cat", "echo", "printf", "tee"];
const DEEPEST_SUBSTITUTION: usize = 32;

/// The first place where `text` would run its input or one of the `untrusted` variables.
pub(crate) fn misuse(text: &str, untrusted: HashSet<String>, mut untrusted_stdin: bool) -> Option<Misuse> {
    if untrusted.is_empty() && !untrusted_stdin {
        return None;
    }
    let mut scanner = Scanner { text, at: 0, untrusted, commands: Vec::new(), documents: Vec::new() };
    scanner.list(None, 0);
    let mut printed = None;
    for Command { words, input } in scanner.commands {
        let program = words.first().map_or(":", |word| &word.text);
        let input = match input {
            Input::Inherited if NOT_READING.contains(&program) => None,
            Input::Inherited => std::mem::take(&mut untrusted_stdin).then_some(None),
            Input::Piped => printed,
            Input::Given(variable) => variable.map(Some),
        };
        let argv: Vec<_> = words.iter().map(Token::word).collect();
        if let Some(danger) = code::danger(&argv, input.is_some()) {
            let variable = words.get(danger.position).map_or(input.flatten(), |word| word.variable());
            return Some(Misuse { variable, program: danger.program });
        }
        let argument = words.iter().find_map(Token::variable).filter(|_| matches!(program, "echo" | "printf"));
        printed = argument.map(Some).or(input).filter(|_| COPYING.contains(&program));
    }
    None
}

#[derive(Default)]
struct Command {
    words: Vec<Token>,
    input: Input,
}

#[derive(Default)]
enum Input {
    #[default]
    Inherited,
    Piped,
    /// A file, or text with perhaps an untrusted variable in it.
    Given(Option<Range<usize>>),
}

/// A word without its quotes.
#[derive(Default)]
struct Token {
    text: String,
    /// How much of `text` comes before its first untrusted variable, and where that is written.
    untrusted: Option<(usize, Range<usize>)>,
}

impl Token {
    fn variable(&self) -> Option<Range<usize>> {
        self.untrusted.as_ref().map(|(_, variable)| variable.clone())
    }

    fn word(&self) -> Word {
        match &self.untrusted {
            Some((length, marker)) => {
                Word::Untrusted { prefix: self.text[..*length].to_owned(), marker: marker.clone() }
            }
            None => Word::Known(vec![self.text.clone()]),
        }
    }
}

/// A here-document whose lines start after the current one.
struct Document {
    command: Option<usize>,
    end: String,
    expands: bool,
}

struct Scanner<'s> {
    text: &'s str,
    at: usize,
    untrusted: HashSet<String>,
    commands: Vec<Command>,
    documents: Vec<Document>,
}

fn is_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

impl<'s> Scanner<'s> {
    fn rest(&self) -> &'s str {
        &self.text[self.at..]
    }

    fn eat(&mut self, text: &str) -> bool {
        let found = self.rest().starts_with(text);
        self.at += if found { text.len() } else { 0 };
        found
    }

    fn next(&mut self) -> Option<char> {
        self.rest().chars().next().inspect(|c| self.at += c.len_utf8())
    }

    /// The text up to `end`, which is passed too.
    fn through(&mut self, end: &str) -> &'s str {
        let (before, after) = self.rest().split_once(end).unwrap_or((self.rest(), ""));
        self.at = self.text.len() - after.len();
        before
    }

    fn skip_blanks(&mut self) {
        while self.eat(" ") || self.eat("\t") || self.eat("\\\n") {}
    }

    /// Reads commands up to `closer`, or to the end.
    fn list(&mut self, closer: Option<char>, depth: usize) {
        if depth > DEEPEST_SUBSTITUTION {
            return;
        }
        let mut command = Command::default();
        loop {
            self.skip_blanks();
            let Some(first) = self.rest().chars().next() else { break };
            if Some(first) == closer {
                self.next();
                break;
            } else if first == '#' {
                self.at += self.rest().find('\n').unwrap_or(self.rest().len());
            } else if self.eat("[[ ") {
                self.through("]]");
            } else if self.eat("((") {
                self.through("))");
            } else if self.eat("(") || self.eat("<(") || self.eat(">(") {
                self.list(Some(')'), depth + 1);
            } else if self.eat(")") {
                // What came before was a pattern of a `case`.
                command = Command::default();
            } else if matches!(first, '<' | '>') || self.rest().starts_with("&>") {
                self.redirection(&mut command, closer, depth);
            } else if matches!(first, '\n' | ';' | '&' | '|') {
                let piped = !self.eat("||") && self.next() == Some('|');
                // A line may end with its `|`.
                if first != '\n' || !command.words.is_empty() {
                    let input = if piped { Input::Piped } else { Input::Inherited };
                    self.finish(std::mem::replace(&mut command, Command { words: Vec::new(), input }));
                }
                if first == '\n' {
                    self.read_documents();
                }
            } else {
                let token = self.token(closer, depth);
                self.add(token, &mut command);
            }
        }
        self.finish(command);
    }

    fn add(&mut self, mut token: Token, command: &mut Command) {
        let assigned = token.text.split_once('=').map(|(name, _)| name).filter(|name| name.chars().all(is_name));
        if token.text.ends_with('=') && self.eat("(") {
            self.through(")");
        } else if token.text.bytes().all(|b| b.is_ascii_digit()) && self.rest().starts_with(['<', '>']) {
            // The descriptor of a redirection is no argument.
        } else if !command.words.is_empty() {
            command.words.push(token);
        } else if let Some(name) = assigned {
            self.untrusted.extend(token.untrusted.as_ref().map(|_| name.to_owned()));
        } else if !KEYWORDS.contains(&&*token.text) {
            if token.text == "." {
                token.text = "source".to_owned();
            }
            command.words.push(token);
        }
    }

    fn finish(&mut self, command: Command) {
        for document in self.documents.iter_mut().rev().take_while(|document| document.command.is_none()) {
            document.command = Some(self.commands.len());
        }
        self.commands.push(command);
    }

    fn redirection(&mut self, command: &mut Command, closer: Option<char>, depth: usize) {
        let operators = ["<<<", "<<-", "<<", "<&", "<", "&>>", "&>", ">>", ">&", ">|", ">"];
        let operator = operators.into_iter().find(|operator| self.eat(operator)).unwrap_or_default();
        self.skip_blanks();
        let start = self.at;
        let target = self.token(closer, depth);
        if operator.starts_with('<') {
            command.input = Input::Given(target.variable().filter(|_| operator == "<<<"));
        }
        if matches!(operator, "<<" | "<<-") {
            let expands = !self.text[start..self.at].contains(['\'', '"', '\\']);
            self.documents.push(Document { command: None, end: target.text, expands });
        }
    }

    fn read_documents(&mut self) {
        for Document { command, end, expands } in std::mem::take(&mut self.documents) {
            let mut body = Token::default();
            while self.rest().lines().next().is_some_and(|line| line.trim_start_matches('\t') != end) {
                while let Some(c) = self.next().filter(|&c| c != '\n') {
                    match c {
                        '\\' if expands => drop(self.next()),
                        '$' if expands => self.variable(&mut body),
                        _ => {}
                    }
                }
            }
            self.through("\n");
            if let Some(command) = command {
                self.commands[command].input = Input::Given(body.variable());
            }
        }
    }

    fn token(&mut self, closer: Option<char>, depth: usize) -> Token {
        let (mut token, mut quoted) = (Token::default(), false);
        let ends = |c| matches!(c, ' ' | '\t' | '\n' | ';' | '&' | '|' | '<' | '>' | '(' | ')') || Some(c) == closer;
        while quoted || !self.rest().starts_with(ends) {
            match self.next() {
                None => break,
                Some('"') => quoted = !quoted,
                Some('\'') if !quoted => token.text += self.through("'"),
                Some('\\') => token.text.extend(self.next().filter(|&c| c != '\n')),
                Some('`') => self.list(Some('`'), depth + 1),
                Some('$') if self.eat("((") => drop(self.through("))")),
                Some('$') if self.eat("(") => self.list(Some(')'), depth + 1),
                Some('$') => self.variable(&mut token),
                Some(c) => token.text.push(c),
            }
        }
        token
    }

    /// Reads the name after a `$`.
    fn variable(&mut self, token: &mut Token) {
        let start = self.at - 1;
        let braced = self.eat("{");
        let rest = self.rest();
        let length =
            if rest.starts_with(['@', '*', '#']) { 1 } else { rest.find(|c| !is_name(c)).unwrap_or(rest.len()) };
        self.at += length;
        // `${NAME:+word}` gives the word, never the variable.
        let replaced = braced && (self.eat(":+") || self.eat("+"));
        if braced {
            self.eat("}");
        }
        if !replaced && self.untrusted.contains(&rest[..length]) {
            token.untrusted.get_or_insert((token.text.len(), start..self.at));
        }
        token.text.push('$');
    }
}
