//! Changes a YAML file to mean something else, touching only the values that differ.

use std::collections::HashSet;

use serde_yaml::{Mapping, Value};
use similar::{Algorithm, capture_diff_slices};
use yaml_edit::{AsYaml, ScalarValue, YamlFile, YamlNode};

const BYTE_ORDER_MARK: char = '\u{feff}';
const EXACT_IN_A_BROWSER: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

/// What `text` means, with aliases and merges resolved and every key a string, if it is a YAML mapping.
pub(in crate::api) fn read(text: &str) -> Option<Value> {
    let mut value: Value = serde_yaml::from_str(text.trim_start_matches(BYTE_ORDER_MARK)).ok()?;
    resolve(&mut value)?;
    value.is_mapping().then_some(value)
}

fn resolve(value: &mut Value) -> Option<()> {
    match value {
        Value::Sequence(items) => items.iter_mut().try_for_each(resolve),
        Value::Mapping(entries) => {
            let named = std::mem::take(entries).into_iter().map(|(key, mut value)| {
                resolve(&mut value)?;
                let key = if key.is_string() { key } else { serde_json::to_string(&key).ok()?.into() };
                Some((key, value))
            });
            *entries = named.collect::<Option<_>>()?;
            if entries.contains_key("<<") { value.apply_merge().ok() } else { Some(()) }
        }
        // A browser would round a long id, and write the wrong digits back with the rest of its list.
        Value::Number(number) if !number.is_f64() && number.as_f64()?.abs() >= EXACT_IN_A_BROWSER => {
            *value = number.to_string().into();
            Some(())
        }
        Value::Tagged(_) => None,
        _ => Some(()),
    }
}

/// `text`, edited so that it reads as `wanted`. `None` if that cannot be done without rewriting the rest.
pub(in crate::api) fn rewrite(text: &str, wanted: &Value) -> Option<String> {
    let body = text.trim_start_matches(BYTE_ORDER_MARK);
    let mut edited = body.replace("\r\n", "\n");
    // Editing under an anchor changes its aliases too, and the next pass gives those their own values back.
    for pass in 0..4 {
        let now = read(&edited)?;
        if same(&now, wanted) {
            let mark = &text[..text.len() - body.len()];
            return Some(match pass {
                0 => text.to_owned(),
                _ if body.contains("\r\n") => mark.to_owned() + &edited.replace('\n', "\r\n"),
                _ => mark.to_owned() + &edited,
            });
        }
        let file: YamlFile = edited.parse().ok()?;
        edit_mapping(&file.document()?.as_mapping()?, now.as_mapping()?, wanted.as_mapping()?);
        edited = file.to_string();
    }
    None
}

/// A browser does not tell `1.0` from `1`.
fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => a.as_f64() == b.as_f64(),
        (Value::Sequence(a), Value::Sequence(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b)),
        (Value::Mapping(a), Value::Mapping(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| same(a, b)))
        }
        _ => a == b,
    }
}

/// A place for one value.
enum Slot<'a> {
    Key(&'a yaml_edit::Mapping, &'a str),
    /// A key that is not there yet, and the one that it follows.
    NewKey(&'a yaml_edit::Mapping, &'a str, &'a str),
    Item(&'a yaml_edit::Sequence, usize),
    NewItem(&'a yaml_edit::Sequence, usize),
}

impl Slot<'_> {
    fn get(&self) -> Option<YamlNode> {
        match *self {
            Self::Key(mapping, key) | Self::NewKey(mapping, key, _) => mapping.get(key),
            Self::Item(sequence, index) | Self::NewItem(sequence, index) => sequence.get(index),
        }
    }

    fn put(&self, value: impl AsYaml) {
        match *self {
            Self::NewKey(mapping, key, after) if mapping.contains_key(after) => {
                _ = mapping.insert_after(after, key, value);
            }
            Self::Key(mapping, key) | Self::NewKey(mapping, key, _) => mapping.set(key, value),
            Self::Item(sequence, index) => _ = sequence.set(index, value),
            Self::NewItem(sequence, index) => sequence.insert(index, value),
        }
    }

    fn edit(&self, old: Option<&Value>, new: &Value) {
        if old.is_some_and(|old| same(old, new)) || old.is_some_and(|old| self.edit_inside(old, new)) {
            return;
        }
        match new {
            // It loses a key that `<<` merges in. Writing it afresh would lose its comments, so the edit is refused.
            Value::Mapping(_) if old.is_some() && matches!(self.get(), Some(YamlNode::Mapping(_))) => {}
            Value::Mapping(_) => {
                self.put(yaml_edit::Mapping::new_pending_block());
                self.edit_inside(&Mapping::new().into(), new);
            }
            Value::Sequence(items) => {
                let nested = items.iter().any(|item| item.is_mapping() || item.is_sequence());
                self.put(if nested {
                    yaml_edit::Sequence::new_pending_block()
                } else {
                    yaml_edit::Sequence::new_flow()
                });
                self.edit_inside(&Value::Sequence(Vec::new()), new);
            }
            Value::String(text) if fits_a_block(text) => self.put_block(text),
            Value::String(text) if text.contains(char::is_control) => self.put(ScalarValue::double_quoted(text)),
            Value::String(text) => self.put(text),
            Value::Number(number) => self.put(ScalarValue::parse(number.to_string())),
            Value::Bool(value) => self.put(*value),
            Value::Null | Value::Tagged(_) => self.put(ScalarValue::null()),
        }
    }

    /// The blank lines after a block belong to it, and would go with the old one.
    fn put_block(&self, text: &str) {
        let (old, block) = (self.get().map(|old| old.to_string()).unwrap_or_default(), ScalarValue::literal(text));
        let ends = old[old.trim_end().len()..].matches('\n').count();
        let spaced = format!("key: {}{}", block.to_yaml_string().trim_end_matches('\n'), "\n".repeat(ends));
        match spaced.parse::<yaml_edit::Document>().ok().and_then(|document| document.get("key")) {
            Some(spaced) if ends > 1 && old.starts_with(['|', '>']) && !text.ends_with("\n\n") => self.put(spaced),
            _ => self.put(block),
        }
    }

    fn edit_inside(&self, old: &Value, new: &Value) -> bool {
        match (self.get(), old, new) {
            (Some(YamlNode::Mapping(node)), Value::Mapping(old), Value::Mapping(new))
                if old
                    .keys()
                    .all(|key| new.contains_key(key) || key.as_str().is_some_and(|key| node.contains_key(key))) =>
            {
                edit_mapping(&node, old, new);
            }
            (Some(YamlNode::Sequence(node)), Value::Sequence(old), Value::Sequence(new)) => edit_list(&node, old, new),
            _ => return false,
        }
        true
    }
}

fn fits_a_block(text: &str) -> bool {
    // A parser takes a tab that opens a block for indentation.
    let opens_well = text.trim_start_matches([' ', '\n']).starts_with(|c: char| !c.is_whitespace());
    opens_well && text.contains('\n') && !text.contains(|c: char| c.is_control() && !matches!(c, '\n' | '\t'))
}

fn edit_mapping(node: &yaml_edit::Mapping, old: &Mapping, new: &Mapping) {
    let mut previous = "";
    for (key, value) in new.iter().filter_map(|(key, value)| Some((key.as_str()?, value))) {
        let slot = if node.contains_key(key) { Slot::Key(node, key) } else { Slot::NewKey(node, key, previous) };
        slot.edit(old.get(key), value);
        previous = key;
    }
    for key in old.keys().filter(|key| !new.contains_key(key)).filter_map(Value::as_str) {
        node.remove(key);
    }
}

/// What tells the items of two lists apart. A step is known by its id, so that its comments stay with it when a neighbour
/// comes or goes. One with a new id is taken for the vanished step that it most resembles.
fn identities(old: &[Value], new: &[Value]) -> (Vec<String>, Vec<String>) {
    let names = |items: &'_ [Value]| -> Vec<String> {
        items.iter().map(|item| serde_json::to_string(item.get("id").unwrap_or(item)).unwrap_or_default()).collect()
    };
    let (before, mut after) = (names(old), names(new));
    let (had, has): (HashSet<_>, HashSet<_>) = (before.iter().collect(), after.iter().cloned().collect());
    let mut vanished: Vec<_> = old.iter().zip(&before).filter(|(_, name)| !has.contains(*name)).collect();
    for (item, name) in
        new.iter().zip(&mut after).filter(|(item, name)| item.get("id").is_some() && !had.contains(&**name))
    {
        let shared = |at: &usize| {
            let values = item.as_mapping().into_iter().flatten();
            values.filter(|(key, value)| vanished[*at].0.get(*key).is_some_and(|old| same(old, value))).count()
        };
        if let Some(at) = (0..vanished.len()).rev().max_by_key(shared).filter(|at| shared(at) > 0) {
            name.clone_from(vanished.remove(at).1);
        }
    }
    (before, after)
}

fn edit_list(node: &yaml_edit::Sequence, old: &[Value], new: &[Value]) {
    let (before, after) = identities(old, new);
    for change in capture_diff_slices(Algorithm::Myers, &before, &after) {
        let (_, was, is) = change.as_tag_tuple();
        for (offset, index) in is.clone().enumerate() {
            match old[was.clone()].get(offset) {
                Some(old) => Slot::Item(node, index).edit(Some(old), &new[index]),
                None => Slot::NewItem(node, index).edit(None, &new[index]),
            }
        }
        for _ in is.len()..was.len() {
            node.remove(is.end);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const FILE: &str = "\
# Reviews a change.
name: review   # its name
filters: {from_users: [1234567890123456789], channels: [C1]}
x-shared: &shared
  agent: coder
  max_runtime: 1h

steps:
  # Does the work.
  - id: build
    <<: *shared
    prompt: |
      Build it.
        Indented.

    budget_usd: 1.0  # enough

  # Looks at it.
  - id: check
    after: [build]  # one for now
    prompt:
      - include: partials/style.md  # house style
      - text: Look
    options: *shared

  # Asks.
  - {id: ship, kind: decision, title: 'Ship?'}
# The end.
";

    fn edited(text: &str, change: impl FnOnce(&mut Value)) -> String {
        let mut wanted = read(text).unwrap();
        change(&mut wanted);
        let edited = rewrite(text, &wanted).unwrap();
        assert!(same(&read(&edited).unwrap(), &wanted), "{edited}");
        edited
    }

    fn yaml(text: &str) -> Value {
        serde_yaml::from_str(text).unwrap()
    }

    #[test]
    fn numbers_survive_a_browser() {
        let text = edited(FILE, |file| {
            assert_eq!(file["filters"]["from_users"], yaml("['1234567890123456789']"));
            file["filters"]["from_users"] = yaml("['1234567890123456789', other]");
            file["steps"][0]["budget_usd"] = 1.into();
        });
        assert_eq!(text, FILE.replace("789]", "789, other]"));
    }

    #[test]
    fn only_what_changed_is_touched() {
        let text = edited(FILE, |file| {
            file["steps"][0]["id"] = "make".into();
            file["steps"][0]["prompt"] = "Make it.\n    Indented.\n".into();
            file["steps"][1]["after"] = yaml("[make]");
            file["steps"][1]["prompt"][1]["text"] = "Look: ${{ paseo.prompt }}".into();
            file["steps"][2]["approvals"] = 2.into();
        });
        let expected = FILE
            .replace("id: build", "id: make")
            .replace("Build it.\n  ", "Make it.\n    ")
            .replace("[build]", "[make]")
            .replace("text: Look", "text: 'Look: ${{ paseo.prompt }}'")
            .replace("'Ship?'}", "'Ship?', approvals: 2}");
        assert_eq!(text, expected);
    }

    #[test]
    fn the_gap_after_a_block_stays() {
        let text = "steps:\n  - prompt: |\n      Old\n\n  # Next.\n  - id: next\n";
        let new = edited(text, |file| file["steps"][0]["prompt"] = "New\n".into());
        assert_eq!(new, text.replace("Old", "New"));
    }

    #[test]
    fn comments_stay_with_their_steps() {
        let text = edited(FILE, |file| {
            let steps = file["steps"].as_sequence_mut().unwrap();
            steps.remove(1);
            steps.push(yaml("{id: tell, after: [ship], prompt: \"One\\nTwo\", output: {schema: {type: object}}}"));
        });
        let (gone, _) = FILE[FILE.find("  - id: check").unwrap()..].split_once("\n  # Asks.").unwrap();
        let added = "  - id: tell\n    after: [ship]\n    prompt: |-\n      One\n      Two\n    output:\n      schema:\n        type: object\n";
        assert_eq!(text, FILE.replace(gone, "").replace("# The end.", &format!("{added}# The end.")));
    }

    #[test]
    fn a_renamed_step_keeps_its_comments_when_the_one_before_it_goes() {
        let text = edited(FILE, |file| {
            file["steps"].as_sequence_mut().unwrap().remove(0);
            file["steps"][0]["id"] = "inspect".into();
        });
        assert!(
            text.contains("# one for now") && text.contains("# house style") && !text.contains("# enough"),
            "{text}"
        );
    }

    #[test]
    fn clearing_a_merged_key_is_refused_rather_than_losing_comments() {
        let mut wanted = read(FILE).unwrap();
        wanted["steps"][0].as_mapping_mut().unwrap().remove("agent");
        assert_eq!(rewrite(FILE, &wanted), None);
    }

    #[test]
    fn a_change_under_an_anchor_leaves_its_aliases_as_they_were() {
        let text = edited(FILE, |file| file["x-shared"]["agent"] = "other".into());
        assert_eq!(read(&text).unwrap()["steps"], read(FILE).unwrap()["steps"]);
        assert!(text.contains("# enough"));
    }

    #[test]
    fn a_merged_key_can_be_overridden() {
        let text = edited(FILE, |file| file["steps"][0]["agent"] = "other".into());
        assert!(text.contains("<<: *shared") && text.contains("agent: coder") && text.contains("agent: other"));
    }

    #[test]
    fn windows_line_ends_and_the_byte_order_mark_stay() {
        let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let change = |file: &mut Value| file["steps"][0]["title"] = "a\nb".into();
        assert_eq!(edited(&windows(FILE), change), windows(&edited(FILE, change)));
    }

    fn value() -> impl Strategy<Value = Value> {
        let words = ["true", "no", "null", "~", "1", "0x1f", "1e3", "1_0", "007", ".inf", "", "---", "<<", "${{ a }}"];
        let leaf = prop_oneof![
            4 => "[ a-b\n\n\t\r#:'\"{}\\[\\],&*!|>%@`\\\\?é\u{85}\u{2028}\u{feff}-]{0,12}".prop_map(Value::from),
            1 => prop::sample::select(words.to_vec()).prop_map(Value::from),
            1 => any::<i32>().prop_map(Value::from),
            1 => (-1e3..1e3).prop_map(Value::from),
            1 => any::<bool>().prop_map(Value::from),
        ];
        leaf.prop_recursive(2, 8, 3, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                prop::collection::vec(("[a-c]", inner), 0..3)
                    .prop_map(|entries| Value::Mapping(entries.into_iter().map(|(k, v)| (k.into(), v)).collect())),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_value_can_be_written_anywhere(
            edits in prop::collection::vec((0..3_usize, prop::sample::select(vec!["prompt", "after", "title", "new"]), value()), 1..4)
        ) {
            let text = edited(FILE, |file| {
                for (step, key, value) in edits {
                    file["steps"][step][key] = value;
                }
            });
            for comment in ["# Reviews a change.", "# its name", "# Does the work.", "# enough", "# Looks at it.", "# Asks.", "# The end."] {
                prop_assert!(text.contains(comment), "{} is gone:\n{}", comment, text);
            }
        }
    }
}
