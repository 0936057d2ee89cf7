//! Asks two subagents at once and prints their answers. Run it from inside an agent of a Paseo daemon.

#![expect(clippy::print_stdout, reason = "it shows its result")]

use paseo_mcp_client::{Error, Run, Subagents, Wait};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let subagents = Subagents::from_env()?.trusted(true);

    let mut ids = Vec::new();
    for question in ["Where are errors swallowed?", "Which public functions have no test?"] {
        ids.push(subagents.run(Run { role: Some("scout".into()), ..Run::new(question) }).await?.id);
    }

    for child in subagents.wait(Wait::all(ids)).await?.subagents {
        let answer = child.result.unwrap_or_else(|| format!("no answer yet: it is {}", child.status));
        println!("{}\n{answer}\n", child.name.unwrap_or_default());
    }
    Ok(())
}
