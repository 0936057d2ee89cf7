//! Letting a model propose a workflow.

use std::path::PathBuf;

use async_trait::async_trait;
use paseo_config::{Directive, DraftOptions, Loader, Sources};
use serde_json::{Value, json};

use super::{Tool, ToolError, Toolset};

/// The tool `workflow_propose`, which saves a [draft](paseo_config::Draft). Any agent may have it, because a draft does
/// nothing until a person activates it.
#[derive(Debug, Clone)]
pub struct Proposals {
    loader: Loader,
    project: PathBuf,
    options: DraftOptions,
}

impl Proposals {
    /// For the project in the folder `project`.
    pub fn new(loader: Loader, project: impl Into<PathBuf>, options: DraftOptions) -> Self {
        Self { loader, project: project.into(), options }
    }
}

#[async_trait]
impl Toolset for Proposals {
    fn tools(&self) -> Vec<Tool> {
        let text = |description: &str| json!({ "type": "string", "description": description });
        let stage = json!({
            "type": "object",
            "additionalProperties": false,
            "required": ["id"],
            "properties": {
                "id": text("Unique in the workflow."),
                "kind": { "type": "string", "enum": ["agent", "gate"], "description": "A gate asks people." },
                "after": { "type": "array", "items": text("A stage's id."), "description": "Without it, the stage starts at once." },
                "agent": text("A named agent of .paseo/hub.yml. Leave it out for the primary runtime."),
                "prompt": text("For an agent. {{input}} is the run's message, and {{nodes.<id>.output}} an earlier stage's answer."),
                "title": text("For a gate. It takes the same markers."),
                "body": text("For a gate. It takes the same markers."),
                "approvals": { "type": "integer", "minimum": 1 },
                "onReject": {
                    "anyOf": [
                        { "type": "string", "enum": ["halt"] },
                        { "type": "object", "required": ["retryFrom"], "properties": { "retryFrom": text("An earlier stage's id.") } },
                    ],
                },
            },
        });
        vec![Tool {
            name: "workflow_propose",
            description:
                "Saves a workflow of agent stages and approval gates as a draft. It does not run: a person must \
                          read and activate it. If it is refused, the reasons say what to correct."
                    .to_owned(),
            input_schema: json!({
                "type": "object",
                "additionalProperties": false,
                "required": ["name", "stages"],
                "properties": {
                    "name": text("A short name."),
                    "description": text("What it is for."),
                    "inputLabel": text("The question that the run's message answers."),
                    "stages": { "type": "array", "minItems": 1, "items": stage },
                },
            }),
            read_only: false,
        }]
    }

    async fn call(&self, _: &str, definition: Value) -> Result<Value, ToolError> {
        let Self { loader, project, options } = self.clone();
        let save = move || {
            let found = Directive::find(&format!("[[workflow: {definition:#}]]")).into_iter().next();
            let draft = loader.draft(&Sources::read(&project), &found.ok_or("give a name and stages")??, &options)?;
            draft.save(&project)?;
            Ok(json!({ "name": draft.name(), "file": draft.path(), "status": "a draft, until a person activates it" }))
        };
        tokio::task::spawn_blocking(save).await?
    }
}
