//! Reaching a repository's remotes without its settings.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::Path;

use tempfile::TempDir;

use super::{Git, GitError};

const PUSH: &[&str] = &["pushurl", "url"];

/// Where the refs are that say what was fetched, and so is known to be on a remote.
#[cfg(feature = "local")]
pub(crate) const FETCHED: &str = "refs/paseo/fetched";

/// A bare repository with another's objects, and none of its settings, hooks, attributes or grafts.
pub(crate) struct Scratch {
    pub(crate) git: Git,
    _dir: TempDir,
}

impl Git {
    pub(crate) async fn scratch(&self) -> Result<Scratch, GitError> {
        let dir = tempfile::Builder::new().prefix("paseo-git-").tempdir()?;
        let format = format!("--object-format={}", self.text(&["rev-parse", "--show-object-format"]).await?);
        let mut git = Self { root: dir.path().to_owned(), env: self.env.clone() };
        git.env.remove(OsStr::new("GIT_WORK_TREE"));
        git = git.with("GIT_DIR", dir.path());
        git.text(&["init", "--quiet", "--bare", "--template=", &format]).await?;
        let shallow = self.path("shallow").await?;
        if shallow.is_file() {
            tokio::fs::copy(shallow, dir.path().join("shallow")).await?;
        }
        // Nobody is there to answer ssh, so a question must fail rather than wait on the terminal.
        git.env.entry("SSH_ASKPASS".into()).or_insert("false".into());
        let git = git
            .with("SSH_ASKPASS_REQUIRE", "force")
            .with("GIT_OBJECT_DIRECTORY", self.path("objects").await?)
            .with("GIT_ALLOW_PROTOCOL", "file:git:http:https:ssh");
        Ok(Scratch { git, _dir: dir })
    }

    /// The address of each configured remote, from the first of its `keys` (`pushurl`, `url`) that is set. Of several,
    /// it is the first, which git fetches from: the others are mirrors.
    async fn remotes(&self, keys: &[&str]) -> Result<BTreeMap<String, String>, GitError> {
        let settings = self.query(&["config", "--null", "--get-regexp", r"^remote\."]).await?.unwrap_or_default();
        let with_key = |key: &&str| {
            let suffix = format!(".{key}");
            settings.rsplit('\0').filter_map(move |setting| {
                let (name, url) = setting.strip_prefix("remote.")?.split_once('\n')?;
                Some((name.strip_suffix(&suffix)?.to_owned(), url.to_owned()))
            })
        };
        let mut remotes = BTreeMap::new();
        keys.iter().rev().for_each(|key| remotes.extend(with_key(key)));
        Ok(remotes)
    }

    /// Where each remote pushes to, as people are shown it.
    #[cfg(feature = "local")]
    pub(crate) async fn shown_remotes(&self) -> Result<BTreeMap<String, String>, GitError> {
        Ok(self.remotes(PUSH).await?.into_iter().map(|(name, url)| (name, without_login(&url))).collect())
    }

    async fn remote(&self, remote: &str, keys: &[&str]) -> Result<String, GitError> {
        let mut remotes = self.remotes(keys).await?;
        remotes.remove(remote).ok_or_else(|| {
            let known = Vec::from_iter(remotes.into_keys()).join(", ");
            let known = if known.is_empty() { "it has none".to_owned() } else { format!("its remotes are: {known}") };
            GitError(format!("the repository has no remote `{}`; {known}", remote.escape_debug()))
        })
    }

    /// Where a remote pushes to, if that is as it was `shown`.
    pub(crate) async fn push_url(&self, remote: &str, shown: &BTreeMap<String, String>) -> Result<String, GitError> {
        let url = self.remote(remote, PUSH).await?;
        if shown.get(remote) != Some(&without_login(&url)) {
            return Err(GitError(format!("the remote `{remote}` has changed since the approval")));
        }
        self.located(url).await
    }

    /// Makes a remote that is a folder absolute. One inside the repository is refused, since an agent could have made
    /// it, and its hooks would run here.
    async fn located(&self, url: String) -> Result<String, GitError> {
        let path = match url.split_once(':') {
            Some(("file", _)) => url::Url::parse(&url).ok().and_then(|url| url.to_file_path().ok()).unwrap_or_default(),
            Some((host, _)) if !host.contains('/') => return Ok(url),
            _ => url.clone().into(),
        };
        let common = self.root.join(self.text(&["rev-parse", "--git-common-dir"]).await?).canonicalize()?;
        let main = common.parent().filter(|_| common.ends_with(".git")).unwrap_or(&common);
        let path = main.join(path);
        let found = path.canonicalize().or_else(|_| path.with_added_extension("git").canonicalize());
        let path = found.map_err(|error| GitError(format!("the remote at {url} cannot be read: {error}")))?;
        let inside = |dir: &Path| dir.canonicalize().is_ok_and(|dir| path.starts_with(dir));
        if inside(main) || inside(&self.root) {
            return Err(GitError(format!("the remote at {url} is inside the checkout, where agents can change it")));
        }
        Ok(path.to_string_lossy().into_owned())
    }

    /// Brings one ref's history from a remote, and returns its commit. None of the user's refs moves.
    #[cfg(feature = "local")]
    pub(crate) async fn fetch(&self, remote: &str, name: &str) -> Result<String, GitError> {
        let url = self.located(self.remote(remote, &["url"]).await?).await?;
        let scratch = self.scratch().await?;
        let tips = ["for-each-ref", "--sort=-committerdate", "--count=64", "--format=--negotiation-tip=%(objectname)"];
        let tips = self.text(&[&tips[..], &["refs/heads", "refs/remotes"]].concat()).await?;
        let mut args = vec!["fetch", "--quiet", "--no-tags", "--no-recurse-submodules"];
        args.extend(tips.lines().chain(["--", &url, name]));
        let output = scratch.git.attempt(&args, b"").await?;
        if !output.success {
            return Err(GitError(format!(
                "cannot fetch {name} from {remote}: {}",
                without_password(&output.stderr, &url)
            )));
        }
        let commit = scratch.git.text(&["rev-parse", "--verify", "FETCH_HEAD^{commit}"]).await?;
        // If this fails, a snapshot only lists some commits as unpublished that are not.
        self.query(&["update-ref", &format!("{FETCHED}/{remote}/{name}"), &commit]).await?;
        Ok(commit)
    }
}

fn without_login(address: &str) -> String {
    match url::Url::parse(address) {
        Ok(mut url) if url.password().is_some() || url.scheme().starts_with("http") && !url.username().is_empty() => {
            let _ = (url.set_password(None), url.set_username(""));
            url.into()
        }
        _ => address.to_owned(),
    }
}

/// `text` without the password, or the token in place of a user, that `url` holds.
pub(super) fn without_password(text: &str, url: &str) -> String {
    let Some(url) = url::Url::parse(url).ok().filter(|url| url.scheme().starts_with("http")) else {
        return text.to_owned();
    };
    match url.password().unwrap_or(url.username()) {
        "" => text.to_owned(),
        secret => text.replace(&format!("{secret}@"), "***@"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_remote_with_mirrors_is_its_first_address() {
        let dir = tempfile::tempdir().unwrap();
        let env = [("PATH".into(), std::env::var_os("PATH").unwrap()), ("HOME".into(), dir.path().into())];
        let git = Git { root: dir.path().to_owned(), env: env.into() };
        git.text(&["init", "--quiet"]).await.unwrap();
        for (key, host) in [("url", "main"), ("url", "mirror"), ("pushurl", "push"), ("pushurl", "push-mirror")] {
            git.text(&["config", "--add", &format!("remote.origin.{key}"), &format!("{host}.test:a")]).await.unwrap();
        }
        assert_eq!(git.remote("origin", &["url"]).await.unwrap(), "main.test:a");
        assert_eq!(git.remote("origin", PUSH).await.unwrap(), "push.test:a");
    }
}
