//! The finite-choice analysis: every value that an expression can have, worked out before anything runs.
//!
//! It applies the evaluator's own operators to sets of values. A set may hold more than a run can produce, never less.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde_json::Value;

use crate::json::to_json;
use crate::operators::{Refusal, member};
use crate::{
    BinaryOp, Expr, MAX_COMBINATIONS, MAX_RENDERED_BYTES, Node, NodeKind, Part, Path, Root, Span, Template, format,
    truthy, values,
};

/// What a workflow declares about the data that its expressions read.
///
/// ```
/// use paseo_expr::{Domain, Expr, Path, Root, Template};
/// use serde_json::Value;
///
/// struct Sizes;
///
/// impl Domain for Sizes {
///     fn possible(&self, path: &Path) -> Option<Vec<Value>> {
///         (path.root == Root::Input("size".into())).then(|| vec!["small".into(), "large".into()])
///     }
///
///     fn value(&self, _: &str) -> Option<&Expr> {
///         None
///     }
/// }
///
/// let choices = Template::parse("vm-${{ paseo.inputs.size }}")?.choices(&Sizes, None)?;
/// assert_eq!(choices, ["vm-small", "vm-large"]);
/// assert!(Template::parse("vm-${{ paseo.prompt }}")?.choices(&Sizes, None).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Domain {
    /// Every value that the whole path, segments included, can have; `None` if it is open.
    ///
    /// Include `null` for an input that may be left out. A step that may be skipped, or a key that may be absent, needs
    /// no mention. Never called for `paseo.prompt`, `paseo.context` or `values`.
    fn possible(&self, path: &Path) -> Option<Vec<Value>>;

    /// The definition of `values.<name>`.
    fn value(&self, name: &str) -> Option<&Expr>;

    /// The step's `for_each`, if it has one.
    ///
    /// `paseo.item` and `paseo.index` then depend on all that it depends on, and are finite if it is. If it is open,
    /// [`possible`](Self::possible) is asked.
    fn items(&self) -> Option<&Expr> {
        None
    }
}

/// The read that stands in the way of a proof.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Origin {
    /// The path. Its own spans point into the text where it is written, which may be a value or the `for_each`.
    pub path: Path,
    /// The value in whose definition it is written, if any.
    pub value: Option<String>,
    /// Where the analysed text reads it, directly or through values.
    pub span: Span,
}

/// Why the choices cannot be listed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ChoiceError {
    /// A path with no finite set of values reaches the result.
    #[error("`{}` can have any value", .0.path)]
    Open(Box<Origin>),
    /// The result depends in some way, if only through a comparison, on `paseo.prompt` or `paseo.context`.
    #[error("it depends on `{}`, which the sender controls", .0.path)]
    Untrusted(Box<Origin>),
    /// A marker of a template can be `null`, and the guard reads nothing that it depends on.
    #[error("the marker can be null; give it a default with `??`, or test it in the step's `if`")]
    Null {
        /// The marker.
        span: Span,
    },
    /// There are more than [`MAX_COMBINATIONS`] choices, or they take more than [`MAX_RENDERED_BYTES`] to work out.
    #[error(
        "there are too many choices to check (the limits are {MAX_COMBINATIONS} combinations and {} MiB)",
        MAX_RENDERED_BYTES >> 20
    )]
    TooMany,
    /// Values are defined in terms of each other.
    #[error("values read each other in a cycle: {}", names.join(" -> "))]
    Cycle {
        /// The names along the cycle, with the first repeated at the end.
        names: Vec<String>,
    },
}

impl ChoiceError {
    /// The place in the analysed text that is to blame, if one is.
    pub fn span(&self) -> Option<Span> {
        match self {
            Self::Open(origin) | Self::Untrusted(origin) => Some(origin.span),
            Self::Null { span } => Some(*span),
            Self::TooMany | Self::Cycle { .. } => None,
        }
    }

    fn origin_mut(&mut self) -> Option<&mut Origin> {
        match self {
            Self::Open(origin) | Self::Untrusted(origin) => Some(origin),
            _ => None,
        }
    }

    /// The same error, blamed on the path through which it was read.
    fn read_by(mut self, reader: &Path) -> Self {
        if let Some(origin) = self.origin_mut() {
            origin.span = reader.span;
            if let (None, Root::Value(name)) = (&origin.value, &reader.root) {
                origin.value = Some(name.clone());
            }
        }
        self
    }
}

impl Expr {
    /// Every value that [`eval`](Self::eval) can return in a scope that keeps to the domain, each once.
    ///
    /// # Errors
    ///
    /// The set is open or too large, depends on the prompt or context, or values form a cycle.
    pub fn choices(&self, domain: &dyn Domain) -> Result<Vec<Value>, ChoiceError> {
        Analysis::new(domain).node(self.node())?.listed.map(|listed| listed.to_vec())
    }
}

impl Template {
    /// Every string that [`render`](Self::render) can return in a scope that keeps to the domain, each once.
    ///
    /// `guard` is the step's own `if`. A marker that can be `null` is an error, unless the guard reads a path that the
    /// marker depends on: then its `null` is left out. That takes the guard on trust, so check the rendered string
    /// against the set before using it. The set may be empty or hold `""`; whether that will do is up to the caller.
    ///
    /// # Errors
    ///
    /// As for [`Expr::choices`], or a marker can be `null`.
    pub fn choices(&self, domain: &dyn Domain, guard: Option<&Expr>) -> Result<Vec<String>, ChoiceError> {
        let mut analysis = Analysis::new(domain);
        let mut guarded = guard.map(|guard| Guarded::new(guard, domain));
        // All markers come first, so that a read of the prompt is reported ahead of lesser faults.
        let markers: Vec<_> = self.exprs().map(|expr| analysis.node(expr.node())).collect::<Result<_, _>>()?;
        let mut markers = markers.into_iter();
        let mut results = vec![String::new()];
        for part in self.parts() {
            let mut pieces = Vec::new();
            match part {
                Part::Text(text) => pieces.push(text.clone()),
                Part::Expr(expr) => {
                    let listed = markers.next().expect("each marker was analysed").listed?;
                    if listed.contains(&Value::Null) && !guarded.as_mut().is_some_and(|guarded| guarded.covers(expr)) {
                        return Err(ChoiceError::Null { span: expr.span() });
                    }
                    pieces.extend(listed.iter().filter(|value| !value.is_null()).map(|value| format(value).into()));
                }
            }
            if results.len() * pieces.len() > MAX_COMBINATIONS {
                return Err(ChoiceError::TooMany);
            }
            let mut longer = Vec::new();
            for start in &results {
                for piece in &pieces {
                    analysis.spend(start.len() + piece.len())?;
                    longer.push(format!("{start}{piece}"));
                }
            }
            let mut seen = HashSet::new();
            longer.retain(|text| seen.insert(text.clone()));
            results = longer;
        }
        Ok(results)
    }
}

/// The paths that a step's `if` reads, directly or through values.
struct Guarded<'a> {
    domain: &'a dyn Domain,
    paths: HashSet<&'a Path>,
    /// Whether each value seen so far depends on one of the paths.
    values: HashMap<&'a str, bool>,
}

impl<'a> Guarded<'a> {
    fn new(guard: &'a Expr, domain: &'a dyn Domain) -> Self {
        let mut paths = HashSet::new();
        let mut followed = HashSet::new();
        let mut pending = vec![guard];
        while let Some(expr) = pending.pop() {
            for path in expr.paths() {
                paths.insert(path);
                if let Root::Value(name) = &path.root
                    && followed.insert(name)
                {
                    pending.extend(domain.value(name));
                }
            }
        }
        Self { domain, paths, values: HashMap::new() }
    }

    fn covers(&mut self, marker: &'a Expr) -> bool {
        let domain = self.domain;
        for path in marker.paths() {
            let Root::Value(name) = &path.root else { continue };
            // The marker was analysed, so it reaches no cycle.
            let order = values::in_order(name, |name| domain.value(name), |name| self.values.contains_key(name));
            for (name, expr) in order.unwrap_or_default() {
                self.values.insert(name, self.shares_a_path(expr));
            }
        }
        self.shares_a_path(marker)
    }

    fn shares_a_path(&self, expr: &Expr) -> bool {
        expr.paths().any(|path| {
            self.paths.contains(path)
                || matches!(&path.root, Root::Value(name) if self.values.get(name.as_str()) == Some(&true))
        })
    }
}

/// Distinct values, or why they cannot be listed. A comparison still makes two choices out of such an error.
type Listed = Result<Rc<[Value]>, ChoiceError>;

/// What is known of a node.
#[derive(Clone)]
struct Set {
    listed: Listed,
    /// Whether it may hit a skipped step or a missing key, which sends an enclosing `??` to its right side.
    may_be_absent: bool,
}

/// An error here ends the analysis, because no operator makes up for it.
type Analysed = Result<Set, ChoiceError>;

struct Analysis<'a> {
    domain: &'a dyn Domain,
    values: HashMap<&'a str, Analysed>,
    for_each: Option<&'a Expr>,
    lists: Option<Analysed>,
    /// The bytes of choices that may still be built.
    room: usize,
}

impl<'a> Analysis<'a> {
    fn new(domain: &'a dyn Domain) -> Self {
        Self { domain, values: HashMap::new(), for_each: domain.items(), lists: None, room: MAX_RENDERED_BYTES }
    }

    fn spend(&mut self, bytes: usize) -> Result<(), ChoiceError> {
        self.room = self.room.saturating_sub(bytes);
        if self.room == 0 { Err(ChoiceError::TooMany) } else { Ok(()) }
    }

    fn list<'v>(&mut self, values: impl IntoIterator<Item = &'v Value>) -> Listed {
        self.spend(1)?;
        let mut seen = HashSet::new();
        let mut distinct = Vec::new();
        for value in values {
            let json = to_json(value);
            self.spend(json.len())?;
            if seen.insert(json) {
                distinct.push(value.clone());
            }
            if distinct.len() > MAX_COMBINATIONS {
                return Err(ChoiceError::TooMany);
            }
        }
        Ok(distinct.into())
    }

    fn node(&mut self, node: &'a Node) -> Analysed {
        if let NodeKind::Path(path) = &node.kind {
            return self.path(path);
        }
        let mut operands = Vec::new();
        for child in node.children() {
            operands.push(self.node(child)?);
        }
        Ok(self.combine(node, &operands))
    }

    fn combine(&mut self, node: &Node, operands: &[Set]) -> Set {
        let mut may_be_absent = operands.iter().any(|operand| operand.may_be_absent);
        let or_either = |listed: Listed| listed.or_else(|_| Ok([true.into(), false.into()].into()));
        let listed = match &node.kind {
            NodeKind::Literal(value) => self.list([value]),
            NodeKind::Path(_) => unreachable!("a path has no operands to combine"),
            NodeKind::Not(_) => or_either(self.apply(operands, |value, _, _| Ok((!truthy(value)).into()))),
            NodeKind::Binary { op, .. } if op.selects() => {
                if *op == BinaryOp::Coalesce {
                    may_be_absent = operands[1].may_be_absent;
                }
                self.select(*op, &operands[0], &operands[1])
            }
            NodeKind::Binary { op, .. } => or_either(
                self.apply(operands, |left, right, _| op.holds(left, right.unwrap_or(&Value::Null)).map(Value::from)),
            ),
            NodeKind::Index { .. } => {
                may_be_absent = true;
                self.index(&operands[0], &operands[1])
            }
            NodeKind::Call { function, .. } => {
                let listed = self.apply(operands, |subject, second, room| function.apply(subject, second, room));
                if function.is_predicate() { or_either(listed) } else { listed }
            }
        };
        Set { listed, may_be_absent }
    }

    /// An operation over every combination of one or two operands. One of the wrong type fails, so it adds no choice.
    fn apply(
        &mut self,
        operands: &[Set],
        operation: impl Fn(&Value, Option<&Value>, &mut usize) -> Result<Value, Refusal>,
    ) -> Listed {
        let firsts = operands[0].listed.clone()?;
        let seconds = operands.get(1).map(|operand| operand.listed.clone()).transpose()?;
        let seconds: Vec<_> = seconds.as_ref().map_or(vec![None], |seconds| seconds.iter().map(Some).collect());
        if firsts.len() * seconds.len() > MAX_COMBINATIONS {
            return Err(ChoiceError::TooMany);
        }
        // An operation may read all of its subject, once for each second operand.
        for first in firsts.iter() {
            self.spend(to_json(first).len() * seconds.len())?;
        }
        let mut results = Vec::new();
        for first in firsts.iter() {
            for second in &seconds {
                match operation(first, *second, &mut self.room) {
                    Ok(value) => results.push(value),
                    Err(Refusal::Type(..)) => {}
                    Err(Refusal::TooLarge) => return Err(ChoiceError::TooMany),
                }
            }
        }
        self.list(&results)
    }

    fn select(&mut self, op: BinaryOp, left: &Set, right: &Set) -> Listed {
        let (lefts, rights) = (left.listed.clone()?, right.listed.clone()?);
        let reaches_right = (op == BinaryOp::Coalesce && left.may_be_absent) || !lefts.iter().all(|v| op.keeps(v));
        self.list(lefts.iter().filter(|value| op.keeps(value)).chain(rights.iter().filter(|_| reaches_right)))
    }

    fn index(&mut self, base: &Set, key: &Set) -> Listed {
        let bases = base.listed.clone()?;
        match &key.listed {
            Ok(keys) if bases.len() * keys.len() <= MAX_COMBINATIONS => {
                self.list(bases.iter().flat_map(|base| keys.iter().filter_map(|key| member(base, key))))
            }
            // Whatever the key is, it can only pick one of the members.
            _ => self.list(bases.iter().flat_map(|base| {
                let fields = base.as_object().into_iter().flat_map(|fields| fields.values());
                base.as_array().into_iter().flatten().chain(fields)
            })),
        }
    }

    fn path(&mut self, path: &'a Path) -> Analysed {
        match &path.root {
            Root::Prompt | Root::Context => Err(ChoiceError::Untrusted(origin(path))),
            Root::Value(name) => self.value(path, name),
            Root::Item | Root::Index => self.item(path),
            _ => Ok(self.declared(path)),
        }
    }

    fn declared(&mut self, path: &Path) -> Set {
        let listed = match self.domain.possible(path) {
            Some(possible) => self.list(&possible),
            None => Err(ChoiceError::Open(origin(path))),
        };
        Set { listed, may_be_absent: !matches!(path.root, Root::Input(_)) }
    }

    fn value(&mut self, path: &'a Path, name: &'a str) -> Analysed {
        let domain = self.domain;
        let order = values::in_order(name, |name| domain.value(name), |name| self.values.contains_key(name))
            .map_err(|names| ChoiceError::Cycle { names })?;
        for (name, expr) in order {
            let analysed = self.node(expr.node());
            self.values.insert(name, analysed);
        }
        let Some(analysed) = self.values.get(name).cloned() else {
            return Ok(Set { listed: Err(ChoiceError::Open(origin(path))), may_be_absent: false });
        };
        let set = analysed.map_err(|error| error.read_by(path))?;
        let listed = match set.listed {
            Ok(listed) if path.segments.is_empty() => Ok(listed),
            Ok(listed) => self.list(listed.iter().filter_map(|value| path.walk(value))),
            Err(error) => Err(error.read_by(path)),
        };
        Ok(Set { listed, may_be_absent: set.may_be_absent || !path.segments.is_empty() })
    }

    fn item(&mut self, path: &'a Path) -> Analysed {
        let Some(for_each) = self.for_each else { return Ok(self.declared(path)) };
        // The list is evaluated before there is an item, so it gets an analysis that has none.
        let domain = self.domain;
        let lists =
            self.lists.get_or_insert_with(|| Self { for_each: None, ..Self::new(domain) }.node(for_each.node()));
        let Ok(lists) = lists.clone().map_err(|error| error.read_by(path))?.listed else {
            return Ok(self.declared(path));
        };
        let lists = lists.iter().filter_map(Value::as_array);
        let listed = if path.root == Root::Index {
            self.list(&(0..lists.map(Vec::len).max().unwrap_or(0)).map(Value::from).collect::<Vec<_>>())
        } else {
            self.list(lists.flatten().filter_map(|item| path.walk(item)))
        };
        Ok(Set { listed, may_be_absent: !path.segments.is_empty() })
    }
}

fn origin(path: &Path) -> Box<Origin> {
    Box::new(Origin { path: path.clone(), value: None, span: path.span })
}
