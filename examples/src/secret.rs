//! Secrets of the host file, which says where each is and never holds one.

use std::collections::BTreeSet;

use paseo_providers::Secret;
use serde::Deserialize;
use serde_yaml::Value;

/// The variable of every secret in a document. Found by shape, so that no section can forget to hide its own.
pub(crate) fn variables(document: &Value) -> BTreeSet<String> {
    match (Secret::deserialize(document), document) {
        (Ok(Secret::Env(name)), _) => [name].into(),
        (_, Value::Mapping(mapping)) => mapping.values().flat_map(variables).collect(),
        (_, Value::Sequence(items)) => items.iter().flat_map(variables).collect(),
        (_, Value::Tagged(tagged)) => variables(&tagged.value),
        _ => BTreeSet::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_found_at_any_depth() {
        let document = serde_yaml::from_str("a: {b: [{token: {env: ONE}}], key: {file: k}}\nc: {env: TWO}").unwrap();
        assert_eq!(variables(&document), ["ONE".to_owned(), "TWO".to_owned()].into());
    }
}
