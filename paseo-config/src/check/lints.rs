//! Expressions that load, but cannot mean what their author meant.

use paseo_expr::{BinaryOp, Expr, Function, Node, NodeKind, Path, Root, Span, StepField};
use serde_json::Value;

use super::{Facts, Field, Reader, Site, has_marker};
use crate::diagnostic::Code;

/// What must have happened for evaluation to reach a node.
#[derive(Clone, Copy)]
enum Guard<'e> {
    /// This was truthy.
    Holds(&'e Node),
    /// This was null or falsy.
    Failed(&'e Node),
}

impl Facts<'_> {
    pub(super) fn lint(&self, site: Site<'_>, expr: &Expr, reader: Reader) {
        expr.paths().for_each(|path| self.lint_path(site, path, reader));
        self.lint_comparisons(site, expr.node(), reader);
        let Some(step) = reader.step else { return };
        // A step's own `if` does not guard itself.
        let guarded = if reader.field == Field::Condition { self.outline.order.parent[step] } else { Some(step) };
        for (skipped, span) in self.unguarded_reads(expr, guarded) {
            let id = self.outline.steps[skipped].id;
            site.report(
                span.range(),
                Code::UnguardedRead,
                format!("step `{id}` may be skipped, and then this fails the run"),
            )
            .help(format!("give it a default with `??`, or test `steps.{id}.status == 'succeeded'` first"));
        }
    }

    fn lint_path(&self, site: Site<'_>, path: &Path, reader: Reader) {
        if let Err((segment, others)) = self.type_of(path, reader.step) {
            let known = path.segments.iter().take_while(|earlier| !std::ptr::eq(*earlier, segment));
            let outer: String =
                std::iter::once(path.root.to_string()).chain(known.map(|at| at.key.to_string())).collect();
            let key = segment.key.to_string();
            let key = key.trim_start_matches('.');
            site.report(segment.span.range(), Code::UnknownField, format!("`{outer}` has no `{key}`"))
                .suggest(key, others);
        }
        let unlooped = |step: usize| self.outline.steps[step].reset_by.is_none() && !self.outline.has_gaps;
        let no_context = |event| self.project.catalogue.events.get(event).is_some_and(|spec| spec.context.is_none());
        let (message, help) = match &path.root {
            Root::Context if !self.on.is_empty() && self.on.iter().all(no_context) => {
                (format!("`{}` has no context, so this fails the run", self.on[0]), "read `paseo.prompt`")
            }
            Root::Loop(_) if reader.step.is_some_and(unlooped) => {
                ("no loop repeats this step".to_owned(), "a loop is made by `loop_to` on a later gate or decision")
            }
            Root::Step { id, field: StepField::Previous } if self.outline.find(id).is_some_and(unlooped) => (
                format!("no loop repeats `{id}`, so it has no previous pass"),
                "a loop is made by `loop_to` on a later gate or decision",
            ),
            _ => return,
        };
        site.report(path.span.range(), Code::UnknownField, message).help(help);
    }

    fn lint_comparisons(&self, site: Site<'_>, node: &Node, reader: Reader) {
        node.children().for_each(|child| self.lint_comparisons(site, child, reader));
        match &node.kind {
            NodeKind::Binary { op, left, right } => match (&left.kind, &right.kind) {
                (NodeKind::Path(path), NodeKind::Literal(value)) => {
                    self.lint_comparison(site, *op, path, (value, right.span), reader)
                }
                (NodeKind::Literal(value), NodeKind::Path(path)) => {
                    self.lint_comparison(site, *op, path, (value, left.span), reader)
                }
                _ => {}
            },
            NodeKind::Call { function: Function::Contains, args } => {
                if let (NodeKind::Literal(Value::Array(values)), NodeKind::Path(path)) = (&args[0].kind, &args[1].kind)
                {
                    values.iter().for_each(|value| {
                        self.lint_comparison(site, BinaryOp::Eq, path, (value, args[0].span), reader)
                    });
                }
            }
            // In a prompt, this is the way to show a marker to an agent.
            NodeKind::Literal(Value::String(text)) if reader.field != Field::Prompt && has_marker(text) => {
                site.report(node.span.range(), Code::IgnoredMarker, "a marker inside a string is never evaluated")
                    .help("write the path alone, without the quotes and the marker");
            }
            _ => {}
        }
    }

    fn lint_comparison(
        &self,
        site: Site<'_>,
        op: BinaryOp,
        path: &Path,
        (value, span): (&Value, Span),
        reader: Reader,
    ) {
        if matches!(op, BinaryOp::And | BinaryOp::Or | BinaryOp::Coalesce) || value.is_null() {
            return;
        }
        let Ok(known) = self.type_of(path, reader.step) else { return };
        let possible = match &path.root {
            Root::Value(name) if path.segments.is_empty() => self.value_choices(name),
            _ => known.possible(),
        };
        let is_equality = matches!(op, BinaryOp::Eq | BinaryOp::Ne);
        if let Some(possible) =
            possible.filter(|all| is_equality && !all.iter().any(|one| paseo_expr::equal(one, value)))
        {
            let report = site.report(span.range(), Code::ImpossibleComparison, format!("`{path}` is never {value}"));
            if possible.iter().any(|one| json_type(one) == json_type(value)) {
                report.suggest(&paseo_expr::format(value), possible.iter().map(paseo_expr::format));
            } else {
                report.help(format!("values are never converted, and it is one of {}", Value::from(possible)));
            }
        } else if let Some(actual) = known.json_type().filter(|&actual| actual != json_type(value)) {
            let message = format!("`{path}` is of type {actual}, but {value} is of type {}", json_type(value));
            site.report(span.range(), Code::ImpossibleComparison, message).help("values are never converted");
        }
    }

    /// The steps that `expr` fails on if they were skipped, given the `if` of `guarded` and of the parallels around it.
    pub(super) fn unguarded_reads(&self, expr: &Expr, guarded: Option<usize>) -> Vec<(usize, Span)> {
        let steps = guarded.into_iter().flat_map(|step| self.outline.order.outwards(step));
        let conditions = steps.filter_map(|step| self.outline.steps[step].condition.as_ref());
        let mut guards: Vec<_> = conditions.map(|condition| Guard::Holds(condition.node())).collect();
        let mut found = Vec::new();
        self.find_unguarded(expr.node(), guarded, &mut guards, &mut found);
        found
    }

    fn find_unguarded<'e>(
        &self,
        node: &'e Node,
        reader: Option<usize>,
        guards: &mut Vec<Guard<'e>>,
        found: &mut Vec<(usize, Span)>,
    ) {
        match &node.kind {
            NodeKind::Path(path) => {
                let (direct, through) = match &path.root {
                    Root::Step { id, field: StepField::Outputs | StepField::Text } => (self.outline.find(id), None),
                    Root::Value(name) => (None, self.values.get(name).map(|value| &value.unguarded)),
                    _ => return,
                };
                let read = direct.into_iter().chain(through.into_iter().flatten().copied());
                found.extend(
                    read.filter(|&step| self.may_be_skipped(step, reader, guards)).map(|step| (step, path.span)),
                );
            }
            NodeKind::Binary { op: op @ (BinaryOp::And | BinaryOp::Or | BinaryOp::Coalesce), left, right } => {
                if *op != BinaryOp::Coalesce {
                    self.find_unguarded(left, reader, guards, found);
                }
                guards.push(if *op == BinaryOp::And { Guard::Holds(left) } else { Guard::Failed(left) });
                self.find_unguarded(right, reader, guards, found);
                guards.pop();
            }
            _ => node.children().for_each(|child| self.find_unguarded(child, reader, guards, found)),
        }
    }

    fn may_be_skipped(&self, step: usize, reader: Option<usize>, guards: &[Guard<'_>]) -> bool {
        let outline = &self.outline;
        let reads = |node: &Node, step: usize| {
            node.paths().any(|path| match &path.root {
                Root::Step { id, .. } => id == outline.steps[step].id,
                Root::Value(name) => self.values.get(name).is_some_and(|value| value.unguarded.contains(&step)),
                _ => false,
            })
        };
        let tested = |step| guards.iter().any(|(Guard::Holds(node) | Guard::Failed(node))| reads(node, step));
        let holds_reader =
            |parallel| reader.is_some_and(|reader| outline.order.outwards(reader).any(|outer| outer == parallel));
        // In `steps.a.text ?? steps.b.text`, the second is read because the first lost the race.
        let rival_failed = |parallel: usize| {
            let failed =
                guards.iter().filter_map(|guard| if let Guard::Failed(node) = guard { Some(node) } else { None });
            failed.flat_map(|node| node.paths()).any(|path| {
                matches!(&path.root, Root::Step { id, .. } if outline.find(id).is_some_and(|rival| outline.order.parent[rival] == Some(parallel)))
            })
        };
        let skips = |step: usize| {
            let lost = |parallel| outline.races(parallel) && !holds_reader(parallel) && !rival_failed(parallel);
            outline.order.parent[step].is_some_and(lost)
                || outline.steps[step].condition.as_ref().is_some_and(|condition| !implied(condition.node(), guards))
        };
        outline.order.outwards(step).take_while(|&outer| !tested(outer)).any(skips)
    }
}

/// Whether the guards suggest that `condition` held. A guard that failed counts if it looks at the same data, as in
/// `paseo.inputs.x ?? steps.guess.outputs.x` where `guess` runs if `paseo.inputs.x == null`.
fn implied(condition: &Node, guards: &[Guard<'_>]) -> bool {
    let direct = guards.iter().any(|guard| match guard {
        Guard::Holds(node) => has_conjunct(node, condition),
        Guard::Failed(node) => node.paths().any(|path| condition.paths().any(|tested| tested == path)),
    });
    direct
        || match &condition.kind {
            NodeKind::Literal(value) => paseo_expr::truthy(value),
            NodeKind::Binary { op: BinaryOp::And, left, right } => implied(left, guards) && implied(right, guards),
            NodeKind::Binary { op: BinaryOp::Or, left, right } => implied(left, guards) || implied(right, guards),
            _ => false,
        }
}

fn has_conjunct(node: &Node, wanted: &Node) -> bool {
    node == wanted
        || matches!(&node.kind, NodeKind::Binary { op: BinaryOp::And, left, right } if has_conjunct(left, wanted) || has_conjunct(right, wanted))
}

fn json_type(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
