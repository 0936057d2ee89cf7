//! Schedules, checked with the parsers that a scheduler uses.

use super::project::Definition;
use super::steps::{exactly_one, needs};
use crate::diagnostic::Code;
use crate::plan::Schedule;
use crate::yaml::Node;

const TICK: &str = "schedule.tick";
const KEYS: [&str; 2] = ["cron", "recurrence"];

pub(super) fn lower(definition: &Definition<'_>, on: &[String]) -> Option<Schedule> {
    let holder = definition.event.unwrap_or(definition.root);
    needs(holder, "timezone", "cron");
    if !on.iter().any(|event| event == TICK) {
        let unsure = holder.get("on").is_some_and(|on| on.one_or_many().any(Node::is_rejected));
        for node in KEYS.iter().filter_map(|key| holder.get(key)).filter(|_| !unsure) {
            node.report_key(Code::ConflictingKeys, format!("`{}` goes with the event `{TICK}`", node.key()))
                .help(format!("add `{TICK}` to `on`"));
        }
        return None;
    }
    for input in definition.root.map("inputs").filter(|input| input.flag("required") == Some(true)) {
        input
            .report(Code::ConflictingKeys, format!("a schedule cannot supply the required input `{}`", input.key()))
            .help("give it a `default` instead");
    }
    let node = exactly_one(holder, &KEYS)?;
    if node.key() == "cron" { cron(node, holder.get("timezone")) } else { recurrence(node) }
}

fn cron(node: Node<'_>, zone: Option<Node<'_>>) -> Option<Schedule> {
    let timezone = zone.map_or(Some("UTC"), timezone);
    let cron = node.text()?.trim();
    if let Err(error) = cron.parse::<croner::Cron>() {
        node.report(Code::InvalidSchedule, format!("this is not a cron pattern: {error}"))
            .help("the fields are minute, hour, day, month and weekday, as in `0 9 * * MON-FRI`");
    }
    Some(Schedule::Cron { cron: cron.to_owned(), timezone: timezone?.to_owned() })
}

fn recurrence(node: Node<'_>) -> Option<Schedule> {
    let timezone = node.get("timezone").and_then(timezone);
    let start = node.get("start").and_then(|start| {
        let text = start.text()?;
        let valid =
            text.parse::<jiff::civil::DateTime>().is_ok_and(|time| time.to_string() == text && text.len() == 19);
        if !valid {
            start
                .report(Code::InvalidSchedule, format!("`{text}` is not a local date and time"))
                .help("write it as `2027-03-01T09:00:00`, with no offset");
        }
        valid.then_some(text)
    });
    let at = node.get("rule")?;
    let rule = at.text()?.trim().trim_start_matches("RRULE:");
    let compact = start.unwrap_or("2000-01-01T00:00:00").replace(['-', ':'], "");
    let fault = if rule.contains(char::is_whitespace) {
        Some("it must be one rule, with no white space".to_owned())
    } else {
        // `UNTIL` may not precede the start, so the start is taken as far east as any zone is.
        format!("DTSTART;TZID=Etc/GMT-14:{compact}\nRRULE:{rule}")
            .parse::<rrule::RRuleSet>()
            .err()
            .map(|error| error.to_string())
    };
    if let Some(fault) = fault {
        at.report(Code::InvalidSchedule, "this is not a recurrence rule").help(fault);
    }
    Some(Schedule::Recurrence { start: start?.to_owned(), rule: rule.to_owned(), timezone: timezone?.to_owned() })
}

fn timezone(node: Node<'_>) -> Option<&str> {
    let name = node.text()?;
    if jiff::tz::TimeZone::get(name).is_ok() {
        return Some(name);
    }
    let zones: Vec<_> = jiff::tz::db().available().map(|zone| zone.to_string()).collect();
    let help = match crate::diagnostic::nearest(name, zones.iter().map(String::as_str)) {
        Some(zone) => format!("did you mean `{zone}`?"),
        None => "use an IANA name, such as `Europe/Berlin` or `UTC`".to_owned(),
    };
    node.report(Code::InvalidSchedule, format!("there is no time zone `{name}`")).help(help);
    None
}
