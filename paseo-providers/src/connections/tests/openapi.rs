//! Every request that the GitHub scenarios make, against GitHub's own description of its API.

use std::collections::BTreeSet;

use super::mock::Request;
use super::*;

fn resolved<'a>(api: &'a Value, item: &'a Value) -> &'a Value {
    item["$ref"].as_str().map_or(item, |path| resolved(api, api.pointer(&path[1..]).unwrap()))
}

/// The schema with its references filled in, and no room for a property that GitHub does not list.
fn strict(api: &Value, schema: &Value) -> Value {
    match resolved(api, schema) {
        Value::Object(fields) => {
            let kept = fields.iter().filter(|(key, _)| !key.starts_with("example"));
            let mut strict: Value = kept.map(|(key, value)| (key.clone(), strict(api, value))).collect();
            if strict["type"] == "object" && strict["properties"].is_object() {
                strict["additionalProperties"] = json!(false);
            }
            strict
        }
        Value::Array(items) => items.iter().map(|item| strict(api, item)).collect(),
        other => other.clone(),
    }
}

/// The id of the operation that the request is a valid call of.
fn operation(api: &Value, request: &Request) -> Result<String, String> {
    let (method, path) = request.route();
    let operations = api["paths"].as_object().unwrap().iter().filter_map(|(template, operations)| {
        let template: Vec<_> = template.split('/').skip(1).collect();
        let fits =
            template.len() == path.len() && template.iter().zip(&path).all(|(a, b)| a == b || a.starts_with('{'));
        Some((template, operations.get(method.to_lowercase()).filter(|_| fits)?))
    });
    let literal = |template: &[&str]| template.iter().filter(|part| !part.starts_with('{')).count();
    let (template, operation) = operations.max_by_key(|(template, _)| literal(template)).ok_or("no such operation")?;
    let check = |schema: &Value, value: &Value| {
        let validator = jsonschema::options().with_draft(jsonschema::Draft::Draft4).should_validate_formats(true);
        validator.build(&strict(api, schema)).unwrap().validate(value).map_err(|error| error.to_string())
    };

    let in_path = template
        .iter()
        .zip(&path)
        .filter_map(|(name, value)| Some((name.strip_prefix('{')?.trim_end_matches('}'), *value)));
    for (name, value) in in_path.chain(request.query.iter().map(|(name, value)| (&**name, &**value))) {
        let mut parameters = operation["parameters"].as_array().into_iter().flatten().map(|it| resolved(api, it));
        let schema = &parameters.find(|it| it["name"] == name).ok_or(format!("no parameter {name}"))?["schema"];
        let number = value.parse::<u64>().ok().filter(|_| schema["type"] == "integer");
        check(schema, &number.map_or(json!(value), |number| json!(number)))?;
    }
    match operation.pointer("/requestBody/content/application~1json/schema") {
        Some(schema) => check(schema, &request.body)?,
        None if request.bytes.is_empty() => {}
        None => return Err("it takes no body".into()),
    }
    Ok(operation["operationId"].as_str().unwrap().to_owned())
}

#[tokio::test]
#[ignore = "needs the packages of .ci/setup/services.sh"]
async fn our_github_requests_are_those_of_the_official_schema() {
    let mocks = tokio::join!(github::replying(), github::lending(), github::opening(), github::catching_up());
    let mut requests: Vec<_> = [mocks.0, mocks.1, mocks.2, mocks.3].iter().flat_map(|mock| mock.calls("")).collect();
    requests.retain(|request| !request.path.contains(".git/"));
    let api = read_json(from_env("PASEO_TEST_SERVICES").join("@octokit/openapi/generated/api.github.com.json"));
    let valid =
        |it: &Request| operation(&api, it).unwrap_or_else(|why| panic!("{} {}: {why:.300}", it.method, it.path));
    let used: BTreeSet<_> = requests.iter().map(valid).collect();
    assert_eq!(used.len(), 22, "{used:#?}");

    let mut wrong = requests.into_iter().find(|request| request.path.ends_with("/access_tokens")).unwrap();
    wrong.body = json!({"permissions": {"content": "read"}});
    assert!(operation(&api, &wrong).is_err());
}
