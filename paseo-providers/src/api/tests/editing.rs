//! An admin's changes to the project's files.

use std::fs;

use super::*;

const PATH: &str = ".paseo/workflows/deploy.yml";

impl Server {
    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.dir.path().join(path)).unwrap()
    }

    fn write(&self, path: &str, text: &str) {
        fs::write(self.dir.path().join(path), text).unwrap();
    }
}

impl Client {
    async fn save(&self, path: &str, text: &str, version: &Value) -> Answer {
        self.call(Method::PUT, "file", json!({ "path": path, "text": text, "version": version })).await
    }

    async fn version(&self, path: &str) -> Value {
        self.get(&format!("file?path={path}")).await.is(200)["version"].take()
    }
}

#[tokio::test]
async fn workflows_are_listed_with_their_inputs_and_who_may_start_them() {
    let listed = Server::new().await.client("releaser").await.get("workflows").await.is(200);
    let input =
        json!({ "name": "to", "type": "string", "required": false, "default": "test", "choices": ["test", "live"] });
    let [deploy, review] = [&listed["workflows"][0], &listed["workflows"][1]];
    assert_eq!((&deploy["inputs"], &deploy["file"]), (&json!([input]), &json!(PATH)));
    assert_eq!([&deploy["may_start"], &review["may_start"]], [true, false]);
}

#[tokio::test]
async fn an_edit_is_checked_saved_and_in_force_at_once() {
    let server = Server::new().await;
    let admin = server.client("admin").await;
    let mut file = admin.get(&format!("file?path={PATH}")).await.is(200);
    let mut check = async |key: &str, value: &str| {
        file["document"]["steps"][0][key] = value.into();
        admin.post("file/check", json!({ "path": PATH, "text": DEPLOY, "document": file["document"] })).await.is(200)
    };
    let wrong = check("agent", "codr").await;
    assert!(wrong["diagnostics"].as_array().unwrap().iter().any(|problem| problem["path"] == "steps[0].agent"));
    check("agent", "coder").await;
    let right = check("prompt", "Call finish_execution").await;
    let text = DEPLOY.replace("'${{ paseo.prompt }}'", "Call finish_execution");
    assert_eq!((&right["text"], &right["diagnostics"]), (&json!(text), &json!([])));

    admin.save(PATH, wrong["text"].as_str().unwrap(), &file["version"]).await.fails(422, "invalid_configuration");
    assert_eq!(server.read(PATH), DEPLOY);
    let positions = json!({ "work": { "x": -5, "y": 40 } });
    let saving =
        json!({ "path": PATH, "text": text, "version": file["version"], "workflow": "deploy", "positions": positions });
    for _ in 0..2 {
        admin.call(Method::PUT, "file", saving.clone()).await.is(200);
    }
    assert_eq!(admin.run("deploy").await["steps"][0]["prompt"], "Call finish_execution");
    assert_eq!(admin.get(&format!("file?path={PATH}&workflow=deploy")).await.is(200)["positions"], positions);

    admin.save(PATH, DEPLOY, &file["version"]).await.fails(409, "file_changed");
    admin.save(PATH, DEPLOY, &Value::Null).await.fails(409, "file_changed");
    assert_eq!(server.read(PATH), text);
}

#[tokio::test]
async fn an_edit_may_not_break_another_file_but_broken_files_are_mended_one_by_one() {
    let server = Server::new().await;
    let (admin, hub, review) = (server.client("admin").await, ".paseo/hub.yml", ".paseo/workflows/review.yml");
    admin
        .save(hub, &HUB.replace("coder", "other"), &admin.version(hub).await)
        .await
        .fails(422, "invalid_configuration");

    server.write(PATH, "name: [");
    server.write(review, "name: [");
    assert_eq!(admin.get(&format!("file?path={PATH}")).await.is(200)["document"], Value::Null);
    admin.save(PATH, DEPLOY, &admin.version(PATH).await).await.is(200);
    assert_eq!(admin.get("workflows").await.is(200)["problems"][0]["file"], review);
    assert_eq!(server.client("releaser").await.get("workflows").await.is(200)["problems"], json!([]));
    admin.save(review, REVIEW, &admin.version(review).await).await.is(200);
    assert_eq!(admin.get("workflows").await.is(200)["problems"], json!([]));
}

#[tokio::test]
async fn an_edit_between_loading_and_watching_comes_into_force() {
    let server = Server::new().await;
    let project = Project::new(server.dir.path());
    let engine = Engine::builder(project.load().unwrap(), MemoryStore::new()).start().await.unwrap();
    let changed = engine.plan_changed();
    server.write(PATH, &DEPLOY.replace("name: deploy", "name: release"));
    project.watch(&engine).unwrap();
    tokio::time::timeout(std::time::Duration::from_secs(60), changed).await.unwrap();
    assert!(engine.plan().workflow("release").is_some());
}

#[cfg(unix)]
#[tokio::test]
async fn nothing_but_the_projects_own_files_is_read_or_written() {
    let server = Server::new().await;
    let admin = server.client("admin").await;
    let text = DEPLOY.replace("name: deploy", "name: new");
    server.write("other.yml", "kept");
    std::os::unix::fs::symlink("../../other.yml", server.dir.path().join(".paseo/workflows/link.yml")).unwrap();
    let outside = server.dir.path().join("other.yml");
    for path in ["other.yml", ".paseo/../other.yml", ".paseo/workflows/../../other.yml", outside.to_str().unwrap()] {
        admin.get(&format!("file?path={path}")).await.fails(404, "file_not_found");
        admin.save(path, &text, &Value::Null).await.fails(400, "invalid_request");
    }
    admin.get("file?path=.paseo/workflows/link.yml").await.fails(404, "file_not_found");
    admin.save(".paseo/workflows/link.yml", &text, &Value::Null).await.fails(500, "unwritable");
    admin.get("file?path=.paseo%5Chub.yml").await.fails(404, "file_not_found");
    assert_eq!(server.read("other.yml"), "kept");
}

#[tokio::test]
async fn a_preset_is_added_unless_the_host_objects() {
    let offer = |project: Project| {
        let preset = |name: &str| Preset {
            name: name.into(),
            about: "Deploys.".into(),
            workflow: DEPLOY.replace("name: deploy", &format!("name: {name}")).replace("coder", name),
            hub: HUB.replace("coder", name),
            cases: Some("# Its cases.\n".into()),
        };
        let objection = Objection { workflow: "needy".into(), message: "it needs more".into(), fatal: true };
        let require =
            move |plan: &paseo_config::Plan| plan.workflow("needy").map(|_| objection.clone()).into_iter().collect();
        project.presets([preset("plain"), preset("needy")]).require(require)
    };
    let server = Server::with(Arc::new(MemoryStore::new()), offer, |api| api).await;
    let admin = server.client("admin").await;
    admin.post("presets/plain", Value::Null).await.is(204);
    assert_eq!(server.read(".paseo/tests/plain.yml"), "# Its cases.\n");
    assert_eq!(admin.get("workflows").await.is(200)["agents"], json!(["coder", "plain"]));
    admin.post("presets/nothing", Value::Null).await.fails(404, "preset_not_found");
    let problem = admin.post("presets/needy", Value::Null).await.fails(422, "invalid_configuration");
    assert_eq!(problem["diagnostics"][0]["file"], ".paseo/workflows/needy.yml");
    let presets = admin.get("presets").await.is(200)["presets"].take();
    assert_eq!([&presets[0]["added"], &presets[1]["added"]], [true, false]);
    assert!(!server.dir.path().join(".paseo/workflows/needy.yml").exists());
    assert!(!server.read(".paseo/hub.yml").contains("needy"));
}

#[tokio::test]
async fn a_draft_is_inert_until_the_version_that_was_read_is_activated() {
    const DRAFT: &str = ".paseo/drafts/idea.yml";
    let server = Server::new().await;
    let admin = server.client("admin").await;
    let text =
        "name: idea\nmax_runtime: 1h\ndefaults: {environment: here}\nsteps: [{id: a, agent: coder, prompt: First}]\n";
    let activate =
        async |shown: &Value| admin.post("drafts/idea/activate", json!({ "version": shown["version"] })).await;
    fs::create_dir(server.dir.path().join(".paseo/drafts")).unwrap();
    server.write(DRAFT, text);
    assert_eq!(admin.get("drafts").await.is(200)["drafts"], json!([{ "name": "idea" }]));
    admin.post("runs", json!({ "workflow": "idea" })).await.fails(404, "workflow_not_found");
    let first = admin.get("drafts/idea").await.is(200);
    assert!(first["report"].as_str().unwrap().contains("coder"), "{first}");

    server.write(DRAFT, &text.replace("agent: coder, prompt: First", "kind: command, run: 'true'"));
    activate(&first).await.fails(409, "file_changed");
    let overreaching = admin.get("drafts/idea").await.is(200);
    assert_eq!(overreaching["diagnostics"][0]["code"], "draft-authority");
    activate(&overreaching).await.fails(422, "invalid_configuration");

    server.write(DRAFT, text);
    activate(&first).await.is(204);
    assert_eq!(admin.run("idea").await["status"], "succeeded");
    admin.get("drafts/idea").await.fails(404, "draft_not_found");
    admin.get("drafts/..%2Fhub").await.fails(422, "invalid_configuration");

    server.write(DRAFT, text);
    admin.call(Method::DELETE, "drafts/idea", Value::Null).await.is(204);
    assert_eq!(admin.get("drafts").await.is(200)["drafts"], json!([]));
}
