//! When a schedule next falls due.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use paseo_config::Schedule;
use rrule::RRuleSet;

const MOST_OCCURRENCES: usize = 10_000;
/// How many times in a row may miss a rule's interval before it is taken never to be met.
const MOST_SIFTED: usize = 100_000;

pub(super) struct Calendar {
    zone: TimeZone,
    rule: Rule,
}

enum Rule {
    Cron(Box<Cron>),
    Recurrence(Recurrence),
}

/// An RRULE, expanded on the wall clock as if there were no zones, and then placed in its zone as Hub does: a time that
/// the clock skips does not happen or count, and one that it repeats happens once, the first time.
struct Recurrence {
    start: DateTime,
    /// Without `COUNT` and `UNTIL`, which are about real instants.
    rule: String,
    count: Option<usize>,
    until: Option<Timestamp>,
    /// The seconds after which its pattern repeats, where that is a fixed number.
    period: Option<i64>,
    /// The seconds in its unit, if `rule` gives every minute or second and only those on its period count.
    sieve: Option<i64>,
}

impl Calendar {
    pub(super) fn new(schedule: &Schedule) -> Result<Self, String> {
        let rule = match schedule {
            Schedule::Cron { cron, .. } => {
                // As in classic cron, a job at listed times runs once on the days when the clock changes.
                let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
                Rule::Cron(
                    parser.parse(cron).map_err(|error| format!("`{cron}` is not a cron pattern: {error}"))?.into(),
                )
            }
            Schedule::Recurrence { start, rule, .. } => Rule::Recurrence(Recurrence::new(start, rule)?),
        };
        let name = timezone(schedule);
        let zone = TimeZone::get(name).map_err(|_| format!("`{name}` is not a time zone, such as `Europe/Berlin`"))?;
        let calendar = Self { zone, rule };
        let ever = match &calendar.rule {
            Rule::Cron(_) => calendar.next_after(Timestamp::UNIX_EPOCH).is_some(),
            Rule::Recurrence(recurrence) => recurrence.occurrences(&calendar.zone, recurrence.start)?.next().is_some(),
        };
        if ever { Ok(calendar) } else { Err("the schedule never falls due".into()) }
    }

    /// `None` once the schedule has run out.
    pub(super) fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        match &self.rule {
            Rule::Cron(cron) => {
                let time = Timestamp::from_second(time.as_second()).ok()?.to_zoned_datetime(self.zone.clone());
                cron.find_next_occurrence(&time, false).ok().map(|next| next.timestamp())
            }
            Rule::Recurrence(recurrence) => {
                let anchor = recurrence.anchor_near(self.zone.to_datetime(time));
                recurrence.occurrences(&self.zone, anchor).ok()?.find(|&next| next > time)
            }
        }
    }
}

pub(super) fn timezone(schedule: &Schedule) -> &str {
    let (Schedule::Cron { timezone, .. } | Schedule::Recurrence { timezone, .. }) = schedule;
    timezone
}

impl Recurrence {
    fn new(start: &str, rule: &str) -> Result<Self, String> {
        let start =
            start.parse().map_err(|_| format!("`{start}` is not a local time, such as `2027-01-04T09:00:00`"))?;
        let (mut kept, mut count, mut until, mut unit, mut interval) = (Vec::new(), None, None, None, 1);
        let upper = rule.trim().to_ascii_uppercase();
        if upper.contains(['\n', '\r', ':']) {
            return Err("`rule` is one RRULE without its prefix, such as `FREQ=DAILY;BYHOUR=9`".into());
        }
        for part in upper.split(';').filter(|part| !part.is_empty()) {
            let (name, value) = part.split_once('=').unwrap_or((part, ""));
            let number = || {
                let number = value.parse().ok().filter(|number| (1..=MOST_OCCURRENCES).contains(number));
                number.ok_or_else(|| format!("`{name}` must be from 1 to {MOST_OCCURRENCES}"))
            };
            match name {
                "COUNT" => count = Some(number()?),
                "UNTIL" => {
                    let time =
                        DateTime::strptime("%Y%m%dT%H%M%SZ", value).and_then(|time| Offset::UTC.to_timestamp(time));
                    until = Some(time.map_err(|_| "`UNTIL` must be a UTC time, such as `20271231T235959Z`")?);
                }
                _ => kept.push(part),
            }
            match (name, value) {
                ("INTERVAL", _) => interval = number()? as i64,
                ("FREQ", "SECONDLY") => unit = Some(1),
                ("FREQ", "MINUTELY") => unit = Some(60),
                ("FREQ", "HOURLY") => unit = Some(3600),
                ("FREQ", "DAILY") => unit = Some(86_400),
                ("FREQ", "WEEKLY") => unit = Some(7 * 86_400),
                _ => {}
            }
        }
        // The library loses its place in a rule by the minute when it skips an hour or a day. The same days and hours
        // of a daily rule, sifted by the interval, are exact.
        let sieve = unit.filter(|&unit| unit <= 60 && upper.contains("BY"));
        let mut rule = kept.join(";");
        if let Some(unit) = sieve {
            if upper.contains("BYSETPOS") {
                return Err("`BYSETPOS` needs a `FREQ` of `HOURLY` or longer".into());
            }
            kept.retain(|part| !part.starts_with("FREQ=") && !part.starts_with("INTERVAL="));
            rule = format!("FREQ=DAILY;{}", kept.join(";"));
            let fields =
                [("BYHOUR", 24), ("BYMINUTE", 60), ("BYSECOND", 60)].into_iter().take(if unit == 1 { 3 } else { 2 });
            for (name, values) in fields.filter(|(name, _)| !upper.contains(name)) {
                rule = format!(
                    "{rule};{name}={}",
                    (0..values).map(|value| value.to_string()).collect::<Vec<_>>().join(",")
                );
            }
        }
        Ok(Self { start, rule, count, until, period: unit.map(|unit| unit * interval), sieve })
    }

    /// A later start that gives the same times from `local` on, so that an old rule costs no more than a new one.
    fn anchor_near(&self, local: DateTime) -> DateTime {
        let Some(period) = self.period.filter(|_| self.count.is_none()) else { return self.start };
        // The first period of a rule is cut short by its start, so the anchor stays a whole one back.
        let periods = (local.duration_since(self.start).as_secs() / period - 1).max(0);
        self.start.saturating_add(jiff::SignedDuration::from_secs(periods * period))
    }

    fn occurrences(&self, zone: &TimeZone, anchor: DateTime) -> Result<impl Iterator<Item = Timestamp>, String> {
        let text = format!("DTSTART:{}\nRRULE:{}", anchor.strftime("%Y%m%dT%H%M%SZ"), self.rule);
        let set: RRuleSet = text.parse().map_err(|error| format!("`{}` is not a valid rule: {error}", self.rule))?;
        let wall = (&set.limit()).into_iter().map_while(|time| Timestamp::from_second(time.timestamp()).ok());
        let mut wall = wall.map(|wall| Offset::UTC.to_datetime(wall));
        let on_period = move |time: &DateTime| {
            self.sieve.zip(self.period).is_none_or(|(unit, period)| {
                let seconds = time.duration_since(anchor).as_secs() + i64::from(anchor.second()) % unit;
                seconds % period < unit
            })
        };
        let sifted = std::iter::from_fn(move || wall.by_ref().take(MOST_SIFTED).find(on_period));
        let placed = sifted.map(|wall| zone.to_ambiguous_timestamp(wall));
        let real = placed.filter(|time| !matches!(time.offset(), AmbiguousOffset::Gap { .. }));
        let times = real.map_while(|time| time.earlier().ok()).take(self.count.unwrap_or(usize::MAX));
        Ok(times.take_while(|&time| self.until.is_none_or(|until| time <= until)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn rule(start: &str, rule: &str) -> Schedule {
        Schedule::Recurrence { start: start.into(), rule: rule.into(), timezone: "Europe/Berlin".into() }
    }

    fn cron(cron: &str) -> Schedule {
        Schedule::Cron { cron: cron.into(), timezone: "Europe/Berlin".into() }
    }

    /// The first three times after `from`, in UTC.
    fn times(schedule: &Schedule, from: &str) -> Vec<String> {
        let calendar = Calendar::new(schedule).unwrap();
        let times = std::iter::successors(Some(from.parse().unwrap()), |&time| calendar.next_after(time));
        times.skip(1).take(3).map(|time| time.strftime("%y-%m-%d %H:%M").to_string()).collect()
    }

    #[test]
    fn hubs_documented_rules_give_their_times() {
        for (start, text, expected) in [
            (
                "2026-09-09T09:00:00",
                "FREQ=MINUTELY;INTERVAL=90",
                ["26-09-09 07:00", "26-09-09 08:30", "26-09-09 10:00"],
            ),
            ("2026-09-09T09:00:00", "FREQ=DAILY;BYHOUR=9,17", ["26-09-09 07:00", "26-09-09 15:00", "26-09-10 07:00"]),
            (
                "2026-09-07T09:00:00",
                "FREQ=WEEKLY;INTERVAL=2;BYDAY=MO,FR",
                ["26-09-07 07:00", "26-09-11 07:00", "26-09-21 07:00"],
            ),
            ("2026-09-25T17:00:00", "FREQ=MONTHLY;BYDAY=-1FR", ["26-09-25 15:00", "26-10-30 16:00", "26-11-27 16:00"]),
            ("2027-01-31T09:00:00", "FREQ=MONTHLY", ["27-01-31 08:00", "27-03-31 07:00", "27-05-31 07:00"]),
            (
                "2028-02-29T09:00:00",
                "FREQ=YEARLY;BYMONTH=2;BYMONTHDAY=29",
                ["28-02-29 08:00", "32-02-29 08:00", "36-02-29 08:00"],
            ),
        ] {
            assert_eq!(times(&rule(start, text), "2026-01-01T00:00Z"), expected, "{text}");
        }
    }

    #[test]
    fn a_rule_skips_a_missing_time_without_counting_it_and_takes_the_first_of_a_repeated_one() {
        let spring = rule("2027-03-27T02:30:00", "FREQ=DAILY;COUNT=2");
        assert_eq!(times(&spring, "2027-01-01T00:00Z"), ["27-03-27 01:30", "27-03-29 00:30"]);
        let autumn = rule("2027-10-31T01:30:00", "FREQ=HOURLY");
        assert_eq!(times(&autumn, "2027-01-01T00:00Z"), ["27-10-30 23:30", "27-10-31 00:30", "27-10-31 02:30"]);
    }

    #[test]
    fn a_rule_by_the_minute_keeps_its_interval_across_the_hours_and_days_that_it_skips() {
        let hours = rule("2027-03-03T02:20:00", "FREQ=MINUTELY;INTERVAL=470;BYHOUR=2,17");
        assert_eq!(times(&hours, "2027-03-01T00:00Z")[..2], ["27-03-03 01:20", "27-03-04 16:30"]);
        let days = rule("2027-01-08T22:00:00", "FREQ=MINUTELY;INTERVAL=100;BYDAY=MO,FR");
        assert_eq!(times(&days, "2027-01-01T00:00Z"), ["27-01-08 21:00", "27-01-08 22:40", "27-01-10 23:00"]);
    }

    #[test]
    fn until_is_an_instant_and_inclusive() {
        let schedule = rule("2027-01-04T09:00:00", "FREQ=DAILY;UNTIL=20270105T080000Z");
        assert_eq!(times(&schedule, "2027-01-01T00:00Z"), ["27-01-04 08:00", "27-01-05 08:00"]);
    }

    #[test]
    fn a_cron_job_at_fixed_times_runs_once_when_the_clock_changes() {
        assert_eq!(
            times(&cron("30 2 * * *"), "2027-03-27T00:00Z"),
            ["27-03-27 01:30", "27-03-28 01:00", "27-03-29 00:30"]
        );
        assert_eq!(
            times(&cron("30 2,14 * * *"), "2027-10-31T00:00Z"),
            ["27-10-31 00:30", "27-10-31 13:30", "27-11-01 01:30"]
        );
        assert_eq!(times(&cron("0 9 * * MON-FRI"), "2027-01-01T08:00:00.5Z")[0], "27-01-04 08:00");
    }

    #[test]
    fn what_cannot_be_run_is_refused() {
        for (schedule, problem) in [
            (cron("61 * * * *"), "not a cron pattern"),
            (cron("0 0 30 2 *"), "never falls due"),
            (Schedule::Cron { cron: "0 0 * * *".into(), timezone: "Mars/Base".into() }, "not a time zone"),
            (rule("2027-01-01T00:00:00", "FREQ=YEARLY;BYMONTH=2;BYMONTHDAY=30"), "never falls due"),
            (rule("2027-01-01T00:00:00", "FREQ=OFTEN"), "not a valid rule"),
            (rule("2027-01-01T00:00:00", "FREQ=DAILY;INTERVAL=0"), "from 1 to 10000"),
            (rule("2027-01-01T00:00:00", "FREQ=DAILY;UNTIL=20270105"), "must be a UTC time"),
        ] {
            let message = Calendar::new(&schedule).err().unwrap();
            assert!(message.contains(problem), "{message}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), cases: 200, failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn moving_the_anchor_changes_no_time(
            frequency in prop::sample::select(&["MINUTELY;INTERVAL=470", "HOURLY;INTERVAL=5", "DAILY", "WEEKLY;INTERVAL=3"][..]),
            by in prop::sample::select(&["", ";BYDAY=MO,SU", ";BYHOUR=2,17", ";BYDAY=TU,WE,SA;BYSETPOS=1"][..]),
            hours in 0..6000i64,
        ) {
            prop_assume!(!(frequency.starts_with("MINUTELY") && by.contains("BYSETPOS")));
            let calendar = Calendar::new(&rule("2027-03-03T02:20:00", &format!("FREQ={frequency}{by}"))).unwrap();
            let Rule::Recurrence(recurrence) = &calendar.rule else { unreachable!() };
            let time = "2027-03-01T00:00Z".parse::<Timestamp>().unwrap() + jiff::SignedDuration::from_hours(hours);
            let from_the_start = recurrence.occurrences(&calendar.zone, recurrence.start).unwrap().find(|&next| next > time);
            prop_assert_eq!(calendar.next_after(time), from_the_start);
        }
    }
}
