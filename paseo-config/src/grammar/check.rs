//! Holds a document to its shape, and rejects the nodes that do not fit.

use super::lexical::Lexical;
use super::{Field, Shape, Tagged, fact_filters};
use crate::diagnostic::{Code, listed, nearest};
use crate::yaml::{Kind, Node};
use crate::{Catalogue, limits};

/// Keys from earlier versions and other tools, and what each is called here.
const RENAMED: [(&str, &str); 6] = [
    ("timeout", "max_runtime"),
    ("needs", "after"),
    ("depends_on", "after"),
    ("when", "if"),
    ("type", "kind"),
    ("env", "command"),
];

pub(crate) struct Checker<'c> {
    fact_filters: Vec<Field<'c>>,
}

impl<'c> Checker<'c> {
    pub(crate) fn new(catalogue: &'c Catalogue) -> Self {
        Self { fact_filters: fact_filters(catalogue) }
    }

    pub(crate) fn check(&self, node: Node<'_>, shape: &Shape) {
        if !shape.admits(node.kind()) {
            return wrong_type(node, shape);
        }
        let invalid = |message: String| {
            node.report(Code::InvalidValue, message);
            node.reject();
        };
        match shape {
            Shape::Text(lexical) | Shape::Typed(lexical) => {
                if let Some((message, help)) = node.text().and_then(|text| lexical.fault(text)) {
                    node.report(Code::InvalidValue, message).help(help);
                    node.reject();
                }
            }
            Shape::Integer(least, most) => {
                if !node.number().and_then(|number| number.as_u64()).is_some_and(|n| (*least..=*most).contains(&n)) {
                    invalid(format!("expected a whole number from {least} to {most}, found {}", node.json()));
                }
            }
            Shape::Dollars { zero } => {
                if !node.number().and_then(|number| number.as_f64()).is_some_and(|n| n > 0.0 || *zero && n == 0.0) {
                    let least = if *zero { "zero or more" } else { "more than zero" };
                    invalid(format!("expected {least} dollars, found {}", node.json()));
                }
            }
            Shape::Word(words) => {
                word(node, words);
            }
            Shape::List(item) => node.items().for_each(|node| self.check(node, item)),
            Shape::Map(key, value) => node.entries().for_each(|entry| self.entry(entry, *key, value)),
            Shape::NonEmpty(_) if node.items().len() + node.entries().len() == 0 => {
                invalid(format!("`{}` needs at least one entry", node.key()));
            }
            Shape::NonEmpty(shape) => self.check(node, shape),
            Shape::Record(what, groups) => self.record(node, what, groups, None),
            Shape::Filters(groups) => {
                self.record(node, "`filters`", &[groups, &[&self.fact_filters[..]][..]].concat(), None)
            }
            Shape::Tagged(tagged) => self.tagged(node, tagged),
            Shape::Either(shapes) => {
                if let Some(shape) = shapes.iter().find(|shape| shape.admits(node.kind())) {
                    self.check(node, shape);
                }
            }
            Shape::Unless(usual, key, other) => self.check(node, if node.get(key).is_some() { other } else { usual }),
            Shape::Bool | Shape::Json => {}
        }
    }

    fn entry(&self, entry: Node<'_>, key: Lexical, value: &Shape) {
        match key.fault(entry.key()) {
            Some((message, help)) => {
                entry.report_key(Code::InvalidValue, message).help(help);
                entry.reject();
            }
            None => self.check(entry, value),
        }
    }

    fn tagged(&self, node: Node<'_>, tagged: &Tagged) {
        let names: Vec<_> = tagged.variants.iter().map(|variant| variant.0).collect();
        let name = match node.get(tagged.key) {
            Some(tag) => word(tag, &names),
            None => implied(node, tagged, &names),
        };
        match tagged.variants.iter().find(|variant| Some(variant.0) == name) {
            Some(variant) => self.record(node, variant.1, variant.2, Some(tagged)),
            // Which keys belong is unknown. A name is kept, so that what refers to it stays quiet.
            None => node.entries().filter(|entry| !matches!(entry.key(), "id" | "name")).for_each(Node::reject),
        }
    }

    fn record(&self, node: Node<'_>, what: &str, groups: &[&[Field<'_>]], tagged: Option<&Tagged>) {
        // Explaining one unknown key looks at all the others.
        if node.entries().len() > limits::DIAGNOSTICS {
            node.report(Code::UnknownKey, format!("{what} has {} keys, most of them unknown", node.entries().len()))
                .help("check the indentation");
            return node.reject();
        }
        let fields = || groups.iter().copied().flatten();
        for entry in node.entries() {
            match fields().find(|field| field.key == entry.key()) {
                Some(field) => self.check(entry, field.shape),
                None if tagged.is_some_and(|tagged| tagged.key == entry.key()) => {}
                None => unknown_key(node, entry, what, &fields().map(|field| field.key).collect::<Vec<_>>(), tagged),
            }
        }
        for field in fields().filter(|field| field.required && node.get(field.key).is_none()) {
            node.report_missing(field.key, Code::MissingKey, format!("{what} needs `{}`", field.key)).help(format!(
                "add `{}`: {}",
                field.key,
                lower_first(field.about)
            ));
        }
    }
}

/// The variant of a record that has no tag, if there is no doubt about it.
fn implied<'t>(node: Node<'_>, tagged: &'t Tagged, names: &[&str]) -> Option<&'t str> {
    let key = tagged.key;
    let misspelt = |entry: &Node<'_>| {
        entry.text().is_some_and(|text| names.contains(&text))
            && (nearest(entry.key(), [key]).is_some() || RENAMED.contains(&(entry.key(), key)))
    };
    if let Some(entry) = node.entries().find(misspelt) {
        entry.report_key(Code::UnknownKey, format!("unknown key `{}`", entry.key())).suggest(key, [key]);
        entry.reject_as(key);
        return None;
    }
    let complete = |variant: &&super::Variant| {
        variant.2.iter().copied().flatten().all(|field| !field.required || node.get(field.key).is_some())
    };
    let fitting = tagged.variants.iter().find(complete).map(|variant| variant.0);
    let help = match (tagged.default, fitting) {
        (Some(default), None) => return Some(default),
        (Some(default), Some(fitting)) if default == fitting || node.get("prompt").is_some() => return Some(default),
        (_, Some(fitting)) => format!("add `{key}: {fitting}`"),
        (None, None) => format!("expected {}", listed(names, "or")),
    };
    node.report_missing(key, Code::MissingKey, format!("this {} needs `{key}`", tagged.name)).help(help);
    None
}

fn word<'d>(node: Node<'d>, words: &[&str]) -> Option<&'d str> {
    let found = node.text().filter(|text| words.contains(text));
    if found.is_none() {
        let text = node.typed().unwrap_or_else(|| node.json().to_string());
        node.report(Code::InvalidValue, format!("`{}` cannot be `{text}`", node.key())).suggest(&text, words);
        node.reject();
    }
    found
}

fn unknown_key(record: Node<'_>, entry: Node<'_>, what: &str, keys: &[&str], tagged: Option<&Tagged>) {
    let key = entry.key();
    let report = entry.report_key(Code::UnknownKey, format!("unknown key `{key}` in {what}"));
    let has_key = |groups: &[&[Field<'_>]]| groups.iter().copied().flatten().any(|field| field.key == key);
    let owners: Vec<_> = tagged
        .iter()
        .flat_map(|tagged| tagged.variants.iter().filter(|v| has_key(v.2)).map(|v| format!("{}: {}", tagged.key, v.0)))
        .collect();
    let absent = || keys.iter().copied().filter(|key| record.get(key).is_none());
    let renamed = RENAMED.iter().find(|(old, new)| *old == key && keys.contains(new)).map(|(_, new)| *new);
    let meant = renamed.or_else(|| nearest(key, absent())).filter(|_| owners.is_empty());
    match meant {
        Some(meant) => report.help(format!("did you mean `{meant}`?")),
        None if !owners.is_empty() => report.help(format!("it goes with {}", listed(owners, "or"))),
        None if key == "name" && !record.key().is_empty() && record.key() != "agent" && !keys.contains(&"id") => {
            report.help(format!("remove it: the key `{}` is the name", record.key()))
        }
        None if keys.contains(&"defaults") && has_key(&[&super::files::DEFAULTS]) => {
            report.help("move it to a step, or under `defaults`")
        }
        None => report.help(format!("expected {}", listed(keys, "or"))),
    };
    entry.reject_as(meant.unwrap_or_default());
}

fn wrong_type(node: Node<'_>, shape: &Shape) {
    let kinds = [Kind::Text, Kind::Number, Kind::Bool, Kind::List, Kind::Map];
    let expected: Vec<_> = match shape {
        Shape::Typed(_) => vec![Kind::Text.describe()],
        _ => kinds.into_iter().filter(|&kind| shape.admits(kind)).map(Kind::describe).collect(),
    };
    let found = node.kind();
    let report =
        node.report(Code::WrongType, format!("expected {}, found {}", expected.join(" or "), found.describe()));
    let typed = node.typed().unwrap_or_default();
    match (shape, found) {
        (_, Kind::Null) if node.is_root() => report.help("the file is empty: fill it in, or remove it"),
        (_, Kind::Null) => report.help("give it a value, or remove it"),
        (Shape::Text(Lexical::Duration | Lexical::LongDuration), Kind::Number) => {
            report.help(format!("add a unit, as in `{typed}s` or `{typed}m`"))
        }
        (Shape::Bool, _) => report.help("write `true` or `false`"),
        (_, Kind::Number | Kind::Bool) if shape.admits(Kind::Text) => report.help(format!("quote it: \"{typed}\"")),
        (_, Kind::Text) if shape.admits(Kind::Number) => report.help("write digits only, without quotes"),
        (_, Kind::Text | Kind::Number) if shape.admits(Kind::List) && typed.len() < 60 => {
            report.help(format!("write `[{typed}]`"))
        }
        (_, Kind::Map) if shape.admits(Kind::Text) => report.help("quote text that has `: ` in it"),
        _ => report,
    };
    node.reject();
}

fn lower_first(sentence: &str) -> String {
    let mut characters = sentence.trim_end_matches('.').chars();
    characters.next().into_iter().flat_map(char::to_lowercase).chain(characters).collect()
}
