//! `paseo-flow token`

use anyhow::{Result, ensure};
use paseo_engine::{Clock, SystemClock};
use paseo_providers::api::{Token, TokenKind, Tokens};
use secrecy::ExposeSecret;
use serde_json::json;

use crate::exit::Exit;
use crate::host::open_store;
use crate::operator::require_person;
use crate::options::Options;
use crate::{report, terminal};

/// Manage who can call the API and sign in to the console
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  TOKEN=$(paseo-flow token create deploy-bot)
  paseo-flow token create \"$USER\" --admin --link
  paseo-flow token list
  paseo-flow token revoke --person deploy-bot")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a token and print it. It cannot be shown again
    #[command(after_help = "Examples:\n  paseo-flow token create deploy-bot\n  paseo-flow token create lead --link")]
    Create {
        /// Who acts when it is used, as roles and from_users name them
        person: String,
        /// Let it edit workflows, and so run commands on the server
        #[arg(long)]
        admin: bool,
        /// Make a link that signs in to the console, once and within a day
        #[arg(long)]
        link: bool,
    },
    /// List tokens, unused links and browser sessions
    #[command(after_help = "Examples:\n  paseo-flow token list --json")]
    List,
    /// Revoke one token, or all of a person's
    #[command(after_help = "Examples:\n  paseo-flow token revoke --person deploy-bot")]
    Revoke {
        /// Its id, as `token list` shows it
        #[arg(required_unless_present = "person", conflicts_with = "person")]
        id: Option<String>,
        /// Revoke every token, link and session of this person
        #[arg(long)]
        person: Option<String>,
    },
}

impl Args {
    pub(super) async fn run(self, options: &Options) -> Result<Exit> {
        if !matches!(self.action, Action::List) {
            require_person("manage tokens")?;
        }
        let (host, tokens) = (options.host_file()?, Tokens::new(open_store(options).await?));
        match self.action {
            Action::Create { person, admin, link } => {
                let kind = if link { TokenKind::Link } else { TokenKind::Api };
                let issued = tokens.issue(&person, admin, kind, SystemClock.now()).await?;
                let (name, secret) = match link {
                    true => ("url", host.site().sign_in_url(&super::serve::reachable(host.listen()), &issued.secret)),
                    false => ("secret", issued.secret.expose_secret().to_owned()),
                };
                if options.json {
                    terminal::json(&json!({ "token": issued.token, name: secret }));
                } else {
                    terminal::out(secret);
                }
            }
            Action::List => show(&tokens.list(SystemClock.now()).await?, options),
            Action::Revoke { id, person } => {
                let people = host.people()?;
                let owner = |name: &str| people.resolve(name).to_lowercase();
                let named = |token: &Token| match &person {
                    Some(person) => owner(person) == owner(&token.person),
                    None => id.as_ref() == Some(&token.id),
                };
                let revoked = tokens.revoke(named).await?;
                ensure!(!revoked.is_empty(), "there is no such token: `paseo-flow token list` shows them");
                show(&revoked, options);
            }
        }
        Ok(Exit::Success)
    }
}

fn show(tokens: &[Token], options: &Options) {
    if options.json {
        return terminal::json(&tokens);
    }
    if tokens.is_empty() {
        terminal::err("There are no tokens.");
    }
    for Token { id, person, admin, kind, created_at, .. } in tokens {
        let (kind, role) = (kind.as_str(), if *admin { "admin" } else { "member" });
        terminal::out(format_args!("{id}  {}  {kind:7}  {role:6}  {person}", report::time(*created_at)));
    }
}
