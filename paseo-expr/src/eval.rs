//! Evaluation. Results and recoverable failures borrow from the tree and the scope, so a comparison allocates nothing.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::rc::Rc;

use serde_json::Value;

use crate::json::{to_json, type_name};
use crate::operators::{Refusal, member};
use crate::{BinaryOp, EvalError, Expr, Function, Key, MAX_RENDERED_BYTES, Node, NodeKind, Path, Root, truthy, values};

/// The data that expressions read.
///
/// Both methods should be free of effects and give the same answer throughout one evaluation. A value's dependencies
/// are worked out before it is, so a root may be asked for although its branch is not taken; the answer is then unused.
///
/// ```
/// use std::borrow::Cow;
///
/// use paseo_expr::{Expr, Root, Scope, Template, Unavailable};
/// use serde_json::Value;
///
/// struct Message(Value);
///
/// impl Scope for Message {
///     fn get(&self, root: &Root) -> Result<Cow<'_, Value>, Unavailable> {
///         match root {
///             Root::Prompt => Ok(Cow::Borrowed(&self.0)),
///             _ => Err(Unavailable::Other("there is only a message".into())),
///         }
///     }
///
///     fn value(&self, _: &str) -> Option<&Expr> {
///         None
///     }
/// }
///
/// assert_eq!(Template::parse("Re: ${{ paseo.prompt }}")?.render(&Message("Hello".into()))?, "Re: Hello");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Scope {
    /// The whole value of a root; the evaluator walks any further segments. Never called with [`Root::Value`].
    ///
    /// A declared input that was not supplied is `null`.
    ///
    /// # Errors
    ///
    /// The root has no value here and now.
    fn get(&self, root: &Root) -> Result<Cow<'_, Value>, Unavailable>;

    /// The definition of `values.<name>`. It is evaluated in this same scope when it is read.
    fn value(&self, name: &str) -> Option<&Expr>;
}

/// Why a [`Scope`] has no value for a root.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Unavailable {
    /// The step was skipped. `??` takes its right side, as it does for a missing key.
    Skipped,
    /// Any other reason, worded to follow "`path` is unavailable: ". `??` does not hide it.
    Other(String),
}

/// A value during evaluation. It is two words, so that passing and dropping one costs next to nothing.
#[derive(Clone)]
pub(crate) enum Held<'a> {
    Borrowed(&'a Value),
    Shared(Rc<Value>),
}

impl<'a> Held<'a> {
    #[inline]
    fn bool(flag: bool) -> Self {
        Self::Borrowed(if flag { &Value::Bool(true) } else { &Value::Bool(false) })
    }

    fn owned(value: Value) -> Self {
        match value {
            Value::Bool(flag) => Self::bool(flag),
            value => Self::Shared(Rc::new(value)),
        }
    }

    /// A part of this value, copied only if the whole is not borrowed.
    #[inline]
    fn part(&self, select: impl FnOnce(&Value) -> Option<&Value>) -> Option<Self> {
        match self {
            Self::Borrowed(value) => select(value).map(Self::Borrowed),
            Self::Shared(value) => select(value).cloned().map(Self::owned),
        }
    }

    #[inline]
    pub(crate) fn into_cow(self) -> Cow<'a, Value> {
        match self {
            Self::Borrowed(value) => Cow::Borrowed(value),
            Self::Shared(value) => Cow::Owned(Rc::unwrap_or_clone(value)),
        }
    }
}

impl Deref for Held<'_> {
    type Target = Value;

    #[inline]
    fn deref(&self) -> &Value {
        match self {
            Self::Borrowed(value) => value,
            Self::Shared(value) => value,
        }
    }
}

/// A failure during evaluation. Those that `??` recovers from are put into words only if they escape.
#[derive(Clone)]
pub(crate) enum Fault<'a> {
    Skipped(&'a Path),
    /// The segment at this position is absent from a value of this type.
    NoSegment(&'a Path, usize, &'static str),
    /// The index node's key is absent from a value of this type.
    NoMember(&'a Node, Rc<Held<'a>>, &'static str),
    Fatal(Rc<EvalError>),
}

impl Fault<'_> {
    #[cold]
    fn fatal(error: EvalError) -> Self {
        Self::Fatal(Rc::new(error))
    }

    #[cold]
    fn unavailable(path: &Path, reason: String) -> Self {
        Self::fatal(EvalError::Unavailable { path: path.to_string(), reason })
    }

    #[cold]
    fn refused(refusal: Refusal, operation: &'static str, node: &Node, operands: [Option<&Value>; 2]) -> Self {
        Self::fatal(match refusal {
            Refusal::TooLarge => EvalError::TooLarge,
            Refusal::Type(position, expected) => EvalError::Type {
                operation,
                operand: node.children().nth(position).unwrap_or(node).to_string(),
                expected,
                found: type_name(operands[position].unwrap_or(&Value::Null)),
            },
        })
    }
}

impl From<Fault<'_>> for EvalError {
    #[cold]
    fn from(fault: Fault<'_>) -> Self {
        let lacks = |base: String, found: &str, key: &Value| {
            let member = if key.is_number() { "item" } else { "key" };
            format!("`{base}` is {found} and has no {member} {}", to_json(key))
        };
        match fault {
            Fault::Skipped(path) => Self::Skipped { path: path.to_string() },
            Fault::NoSegment(path, position, found) => {
                let base = Path { segments: path.segments[..position].to_vec(), ..path.clone() };
                let key = match &path.segments[position].key {
                    Key::Name(name) => Value::from(name.as_str()),
                    Key::Index(index) => Value::from(*index),
                };
                Self::Missing { path: path.to_string(), reason: lacks(base.to_string(), found, &key) }
            }
            Fault::NoMember(node, key, found) => {
                let base = node.children().next().unwrap_or(node);
                Self::Missing { path: node.to_string(), reason: lacks(base.to_string(), found, &key) }
            }
            Fault::Fatal(error) => Rc::unwrap_or_clone(error),
        }
    }
}

type Outcome<'a> = Result<Held<'a>, Fault<'a>>;

/// A value this short that reads no other is cheaper to evaluate again than to remember.
const SHORT_VALUE_BYTES: usize = 256;

/// One evaluation of an expression, or of all the markers of a template.
pub(crate) struct Evaluator<'a> {
    scope: &'a dyn Scope,
    /// Absent until needed: dropping even an empty map is a call, which would be a good part of a short evaluation.
    values: Option<BTreeMap<&'a str, Outcome<'a>>>,
    /// The bytes of text that functions may still build.
    room: usize,
}

impl<'a> Evaluator<'a> {
    #[inline]
    pub(crate) fn new(scope: &'a dyn Scope) -> Self {
        Self { scope, values: None, room: MAX_RENDERED_BYTES }
    }

    // Inlined into each operator, so that literals and paths cost no call of their own.
    #[inline]
    pub(crate) fn eval(&mut self, node: &'a Node) -> Outcome<'a> {
        match &node.kind {
            NodeKind::Literal(value) => Ok(Held::Borrowed(value)),
            NodeKind::Path(path) => self.read(path),
            NodeKind::Not(operand) => self.not(operand),
            NodeKind::Binary { op, left, right } if op.selects() => self.select(*op, left, right),
            NodeKind::Binary { op, left, right } => self.compare(node, *op, left, right),
            NodeKind::Index { base, key } => self.index(node, base, key),
            NodeKind::Call { function, args } => self.call(node, *function, args),
        }
    }

    #[inline(never)]
    fn not(&mut self, operand: &'a Node) -> Outcome<'a> {
        Ok(Held::bool(!truthy(&*self.eval(operand)?)))
    }

    #[inline(never)]
    fn select(&mut self, op: BinaryOp, left: &'a Node, right: &'a Node) -> Outcome<'a> {
        match self.eval(left) {
            Ok(value) if op.keeps(&value) => return Ok(value),
            Ok(value) => drop(value),
            Err(fault) if op != BinaryOp::Coalesce || matches!(fault, Fault::Fatal(_)) => return Err(fault),
            Err(fault) => drop(fault),
        }
        self.eval(right)
    }

    #[inline(never)]
    fn compare(&mut self, node: &'a Node, op: BinaryOp, left: &'a Node, right: &'a Node) -> Outcome<'a> {
        let (left, right) = (self.eval(left)?, self.eval(right)?);
        match op.holds(&left, &right) {
            Ok(holds) => Ok(Held::bool(holds)),
            Err(refusal) => Err(Fault::refused(refusal, op.symbol(), node, [Some(&left), Some(&right)])),
        }
    }

    #[inline(never)]
    fn index(&mut self, node: &'a Node, base: &'a Node, key: &'a Node) -> Outcome<'a> {
        let (base, key) = (self.eval(base)?, self.eval(key)?);
        base.part(|base| member(base, &key)).ok_or_else(|| Fault::NoMember(node, Rc::new(key), type_name(&base)))
    }

    #[inline(never)]
    fn call(&mut self, node: &'a Node, function: Function, args: &'a [Node]) -> Outcome<'a> {
        let subject = self.eval(&args[0])?;
        let second = args.get(1).map(|arg| self.eval(arg)).transpose()?;
        match function.apply(&subject, second.as_deref(), &mut self.room) {
            Ok(value) => Ok(Held::owned(value)),
            Err(refusal) => Err(Fault::refused(refusal, function.name(), node, [Some(&subject), second.as_deref()])),
        }
    }

    #[inline]
    fn read(&mut self, path: &'a Path) -> Outcome<'a> {
        match &path.root {
            Root::Value(name) => inside(self.value(path, name)?, path),
            root => match self.scope.get(root) {
                Ok(Cow::Borrowed(value)) => path.walk(value).map(Held::Borrowed).ok_or_else(|| no_segment(path, value)),
                Ok(Cow::Owned(value)) => inside(Held::owned(value), path),
                Err(Unavailable::Skipped) => Err(Fault::Skipped(path)),
                Err(Unavailable::Other(reason)) => Err(Fault::unavailable(path, reason)),
            },
        }
    }

    fn remembered(&self, name: &str) -> Option<&Outcome<'a>> {
        self.values.as_ref()?.get(name)
    }

    #[inline(never)]
    fn value(&mut self, path: &'a Path, name: &'a str) -> Outcome<'a> {
        if let Some(outcome) = self.remembered(name) {
            return outcome.clone();
        }
        let scope = self.scope;
        match scope.value(name) {
            Some(expr) if !expr.reads_values() && expr.as_str().len() <= SHORT_VALUE_BYTES => {
                return self.eval(expr.node());
            }
            _ => {}
        }
        let order = values::in_order(name, |name| scope.value(name), |name| self.remembered(name).is_some())
            .map_err(|names| Fault::fatal(EvalError::Cycle { names }))?;
        for (name, expr) in order {
            let outcome = self.eval(expr.node());
            self.values.get_or_insert_default().insert(name, outcome);
        }
        self.remembered(name)
            .cloned()
            .unwrap_or_else(|| Err(Fault::unavailable(path, "no such value is defined".into())))
    }
}

/// What the segments of `path` lead to from its root.
#[inline(never)]
fn inside<'a>(root: Held<'a>, path: &'a Path) -> Outcome<'a> {
    if path.segments.is_empty() {
        return Ok(root);
    }
    root.part(|root| path.walk(root)).ok_or_else(|| no_segment(path, &root))
}

/// Finds where a walk that failed stopped.
#[cold]
fn no_segment<'a>(path: &'a Path, mut value: &Value) -> Fault<'a> {
    let mut position = 0;
    while let Some(inner) = path.segments[position].key.read(value) {
        (value, position) = (inner, position + 1);
    }
    Fault::NoSegment(path, position, type_name(value))
}
