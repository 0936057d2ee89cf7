//! Which events start a workflow.

use super::inputs;
use super::project::Definition;
use crate::catalogue::{Allowlist, Catalogue, EventSpec};
use crate::diagnostic::{Code, listed};
use crate::plan::{FactFilter, Filters, Senders};
use crate::yaml::Node;

/// An entry of `on`.
struct Event<'a> {
    name: &'a str,
    /// `None` for an event that the catalogue lacks. Every filter then applies to it, so none is silently dropped.
    spec: Option<&'a EventSpec>,
}

impl Event<'_> {
    fn takes(&self, filter: &str) -> bool {
        self.spec.is_none_or(|spec| spec.filters.iter().any(|known| known == filter))
    }

    fn allowlist(&self) -> Allowlist {
        self.spec.map_or(Allowlist::Required, |spec| spec.allowlist)
    }
}

/// A workflow's `on` and its filters.
pub(super) fn lower(definition: &Definition<'_>, catalogue: &Catalogue) -> (Vec<String>, Filters) {
    let holder = definition.event.unwrap_or(definition.root);
    let events = events(definition, catalogue);
    let node = holder.get("filters");
    let get = |key: &str| node?.get(key);
    let applying = |filter: Node<'_>| applying(filter, &events);
    let text = |filter: Option<Node<'_>>| {
        filter.and_then(|filter| {
            filter.typed().filter(|text| !text.is_empty() && (events.is_empty() || !applying(filter).is_empty()))
        })
    };
    let mut filters = Filters {
        connection: text(get("connection").or_else(|| definition.event?.get("connection"))),
        pattern: text(get("pattern")),
        contains: text(get("contains")),
        ..Filters::default()
    };
    for (key, value) in
        [("connection", &filters.connection), ("pattern", &filters.pattern), ("contains", &filters.contains)]
    {
        let exempt: Vec<_> =
            events.iter().filter(|event| !event.takes(key)).map(|event| event.name.to_owned()).collect();
        if value.is_some() && !exempt.is_empty() {
            filters.exempt.insert(key.to_owned(), exempt);
        }
    }
    if let Some(connection) = get("connection").filter(|_| filters.connection.is_some()) {
        one_provider(connection, &events);
    }
    for entry in node.into_iter().flat_map(|node| node.map("inputs")) {
        let input = inputs::named(entry, &definition.inputs, &definition.name);
        let value = input.and_then(|input| inputs::value(entry, entry.key(), input));
        filters.inputs.insert(entry.key().to_owned(), value.unwrap_or_default());
    }
    for entry in node.into_iter().flat_map(Node::entries) {
        let Some(spec) = catalogue.filters.get(entry.key()) else { continue };
        let values = entry.one_or_many().filter_map(Node::typed).collect();
        let filter = FactFilter {
            key: entry.key().to_owned(),
            fact: spec.fact.clone(),
            rule: spec.rule,
            values,
            events: applying(entry),
        };
        filters.facts.extend(Some(filter).filter(|filter| !filter.events.is_empty()));
    }
    filters.facts.sort_by(|a, b| a.key.cmp(&b.key));
    if !holder.is_rejected() && !node.is_some_and(Node::is_rejected) {
        senders(definition, &events, &mut filters);
        required_filters(definition, &events);
    }
    (events.iter().map(|event| event.name.to_owned()).collect(), filters)
}

fn events<'a>(definition: &Definition<'a>, catalogue: &'a Catalogue) -> Vec<Event<'a>> {
    let named: Vec<_> = match definition.event {
        Some(event) => (!event.is_rejected()).then_some((event, event.key())).into_iter().collect(),
        None => definition
            .root
            .get("on")
            .into_iter()
            .flat_map(Node::one_or_many)
            .filter_map(|node| Some((node, node.text()?)))
            .collect(),
    };
    let mut seen = std::collections::HashSet::new();
    let mut events = Vec::new();
    for (node, name) in named {
        let spec = catalogue.events.get(name);
        if !seen.insert(name) {
            node.report(Code::DuplicateName, format!("`{name}` is listed twice")).help("remove one of them");
            continue;
        }
        if spec.is_none() {
            let related: Vec<_> = catalogue.events.keys().filter(|known| provider(known) == provider(name)).collect();
            let known = if related.is_empty() { catalogue.events.keys().collect() } else { related };
            node.report(Code::UnknownEvent, format!("no provider offers `{name}`, so it never happens"))
                .suggest(name, known);
        }
        events.push(Event { name, spec });
    }
    events
}

fn provider(event: &str) -> Option<&str> {
    event.split('.').next()
}

/// A connection is to one service, so it shuts out the events of any other.
fn one_provider(connection: Node<'_>, events: &[Event<'_>]) {
    let mut bound =
        events.iter().filter(|event| event.spec.is_some() && event.takes("connection")).map(|event| event.name);
    let Some(first) = bound.next() else { return };
    if let Some(other) = bound.find(|other| provider(other) != provider(first)) {
        let message = format!("no connection gives both `{first}` and `{other}`, so one never passes this filter");
        connection
            .report_key(Code::FilterNotApplicable, message)
            .help("give each provider a workflow of its own, which calls this one");
    }
}

/// The events that a filter applies to. It is a mistake only if there is none: `on` may mix providers.
fn applying(filter: Node<'_>, events: &[Event<'_>]) -> Vec<String> {
    let key = filter.key();
    let found: Vec<_> = events.iter().filter(|event| event.takes(key)).map(|event| event.name.to_owned()).collect();
    if found.is_empty() && !events.is_empty() && !filter.is_rejected() {
        let names = listed(events.iter().map(|event| event.name), "or");
        let mut others: Vec<_> = events.iter().filter_map(|event| event.spec).flat_map(|spec| &spec.filters).collect();
        others.sort();
        others.dedup();
        let help = if others.is_empty() {
            "remove it".to_owned()
        } else {
            format!("those that apply are {}", listed(others, "and"))
        };
        filter
            .report_key(Code::FilterNotApplicable, format!("`{key}` does not apply to {names}, and is ignored"))
            .help(help);
    }
    found
}

fn senders(definition: &Definition<'_>, events: &[Event<'_>], filters: &mut Filters) {
    let holder = definition.event.unwrap_or(definition.root);
    let is_trigger_file = definition.event.is_some();
    let node = holder.get("filters").and_then(|filters| filters.get("from_users"));
    let users: Vec<_> = node.into_iter().flat_map(Node::items).collect();
    let is_open = |event: &&Event<'_>| match event.allowlist() {
        Allowlist::NoSender => true,
        Allowlist::OpenByDefault => node.is_none(),
        Allowlist::ClosedByDefault => node.is_none() && is_trigger_file,
        Allowlist::Required => false,
    };
    let open: Vec<_> = events.iter().filter(is_open).map(|event| event.name.to_owned()).collect();
    let star = users.iter().find(|user| user.text() == Some("*"));
    if !events.is_empty() && open.len() == events.len() {
        filters.from_users = Senders::Anyone;
        if let Some(node) = node {
            node.report_key(
                Code::FilterNotApplicable,
                format!("`{}` has no sender, so `from_users` is ignored", open[0]),
            )
            .help("remove it");
        }
    } else if star.is_some() && is_trigger_file {
        filters.from_users = Senders::Anyone;
    } else {
        if let Some(star) = star {
            star.report(Code::FilterNotApplicable, "`*` admits nobody here: it means everyone only in a trigger file")
                .help("list the people who may start this workflow");
        }
        let named = users.iter().filter_map(|user| user.typed()).filter(|user| user != "*");
        filters.from_users = Senders::Listed(named.collect());
    }
    // One list serves every event, so it cannot be left out for some and closed for others.
    let needs_list = |event: &&Event<'_>| match event.allowlist() {
        Allowlist::Required => true,
        Allowlist::OpenByDefault => filters.from_users != Senders::Anyone,
        Allowlist::ClosedByDefault | Allowlist::NoSender => false,
    };
    if let Some(event) = events.iter().find(needs_list)
        && users.is_empty()
        && !node.is_some_and(Node::is_rejected)
    {
        let message = format!("`{}` needs a list of the people who may start it", event.name);
        match (node, holder.get("filters")) {
            (Some(node), _) => node.report(Code::MissingAllowlist, message),
            (None, Some(filters)) => filters.report_missing("from_users", Code::MissingAllowlist, message),
            (None, None) => match holder.get("on") {
                Some(on) => on.report_missing_beside("filters", Code::MissingAllowlist, message),
                None => holder.report_missing("filters", Code::MissingAllowlist, message),
            },
        }
        .help("put their ids in `filters.from_users`");
    }
}

fn required_filters(definition: &Definition<'_>, events: &[Event<'_>]) {
    let holder = definition.event.unwrap_or(definition.root);
    let filters = holder.get("filters");
    for event in events {
        let by_layout = (definition.event.is_some() && event.name.ends_with("_label_added")).then_some("label");
        let required =
            event.spec.into_iter().flat_map(|spec| &spec.required_filters).map(String::as_str).chain(by_layout);
        for key in required.filter(|key| filters.and_then(|filters| filters.get(key)).is_none()) {
            let message = format!("`{}` needs the filter `{key}`", event.name);
            match filters {
                Some(filters) => filters.report_missing(key, Code::MissingKey, message),
                None => holder.report_missing("filters", Code::MissingKey, message),
            };
        }
    }
}
