//! Choosing a child's provider, model and mode.

use super::{ROLE_LABEL, Run};
use crate::agent::Profile;
use crate::calls::{NewAgent, Settings};
use crate::client::Client;
use crate::error::Error;

/// Roles that only look, and so take a provider's `plan` mode where it has one.
const READ_ONLY_ROLES: [&str; 3] = ["scout", "reviewer", "planner"];

/// The modes of known providers that still ask before anything risky, best first.
const ATTENDED_MODES: [&str; 7] = [
    "default",
    "auto",
    "build",
    "https://agentclientprotocol.com/protocol/session-modes#agent",
    "write",
    "ask",
    "plan",
];

pub(super) async fn resolve(client: &Client, parent: &str, run: Run) -> Result<NewAgent, Error> {
    if run.prompt.trim().is_empty() {
        return Err(Error::InvalidArgument("the prompt is empty".into()));
    }
    // Models fill the arguments that they do not need with empty strings.
    let [name, role, provider, profile, thinking] = [run.name, run.role, run.provider, run.profile, run.thinking]
        .map(|text| text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()));
    let parent = client.agent(parent).await?;
    let target = match (provider, profile) {
        (Some(target), _) => match target.split_once('/') {
            Some((provider, model)) => {
                Profile { provider: provider.into(), model: Some(model.into()), ..Profile::default() }
            }
            None => Profile { provider: target, ..Profile::default() },
        },
        (None, Some(name)) => find_profile(client.profiles().await?, name)?,
        (None, None) => Profile {
            provider: parent.provider.clone(),
            model: parent.model,
            thinking_option_id: parent.effective_thinking_option_id,
            ..Profile::default()
        },
    };
    let read_only = role.as_ref().is_some_and(|role| READ_ONLY_ROLES.contains(&role.to_lowercase().as_str()));
    let inherited = parent.current_mode_id.filter(|_| parent.provider == target.provider);
    let mode_id = match target.mode_id {
        Some(mode) => Some(mode),
        None => choose_mode(client, &target.provider, read_only, inherited).await?,
    };
    let prompt = match &role {
        Some(role) if read_only => {
            format!("Your role: {role}. Report what you find, and change no files.\n\n{}", run.prompt)
        }
        Some(role) => format!("Your role: {role}.\n\n{}", run.prompt),
        None => run.prompt.clone(),
    };
    Ok(NewAgent {
        title: name.unwrap_or(run.prompt),
        provider: target.provider,
        model: target.model,
        prompt,
        settings: Settings {
            mode_id,
            thinking_option_id: thinking.or(target.thinking_option_id),
            features: target.feature_values,
        },
        labels: role.map(|role| (ROLE_LABEL.to_owned(), role)).into_iter().collect(),
        ..NewAgent::default()
    })
}

fn find_profile(mut profiles: Vec<Profile>, name: String) -> Result<Profile, Error> {
    let by_name = || profiles.iter().position(|profile| profile.name.to_lowercase() == name.to_lowercase());
    match profiles.iter().position(|profile| profile.id == name).or_else(by_name) {
        Some(index) => Ok(profiles.swap_remove(index)),
        None => Err(Error::UnknownProfile { name, known: profiles.into_iter().map(|profile| profile.name).collect() }),
    }
}

/// Left to itself, the daemon gives full access to the child of an unattended parent of another provider.
async fn choose_mode(
    client: &Client,
    provider: &str,
    read_only: bool,
    inherited: Option<String>,
) -> Result<Option<String>, Error> {
    if inherited.is_some() && !read_only {
        return Ok(inherited);
    }
    let found = client.providers().await?.into_iter().find(|known| known.id == provider);
    let modes: Vec<String> = found.into_iter().flat_map(|known| known.modes).map(|mode| mode.id).collect();
    let plan = modes.iter().find(|mode| read_only && (*mode == "plan" || mode.ends_with("#plan")));
    let attended = || ATTENDED_MODES.into_iter().find(|mode| modes.iter().any(|id| id == mode)).map(Into::into);
    match plan.cloned().or(inherited).or_else(attended) {
        None if !modes.is_empty() => Err(Error::InvalidArgument(format!(
            "no mode of provider `{provider}` is known to be safe: use a profile that sets one of {}",
            modes.join(", ")
        ))),
        mode => Ok(mode),
    }
}
