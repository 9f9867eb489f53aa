//! Challenges, tokens and who may read what.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use super::{Kind, Reply, Seen, Service, State};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Auth {
    #[default]
    Open,
    /// Private repositories and `/v2/` ask for a password.
    Basic,
    /// Everything asks for a token, as on Docker Hub.
    Bearer,
}

/// What a token stands for. Whether its user may read a repository is decided at each use.
pub(super) struct Grant {
    user: Option<String>,
    scopes: Vec<String>,
}

impl State {
    /// The 401 for a request that may not go on.
    pub(super) fn refusal(&self, seen: &Seen) -> Option<Reply> {
        let challenges = match self.settings.auth {
            Auth::Open => return None,
            Auth::Basic if self.basic_permits(seen) => return None,
            Auth::Bearer if self.bearer_permits(seen) => return None,
            Auth::Basic => vec![r#"Basic realm="test""#.into()],
            Auth::Bearer => self.bearer_challenges(seen),
        };
        let refusal = Reply::error(401, "UNAUTHORIZED");
        Some(challenges.iter().fold(refusal, |reply, line| reply.with("www-authenticate", line)))
    }

    pub(super) fn issue_token(&mut self, seen: &Seen) -> Reply {
        let user = match seen.parameter("grant_type") {
            Some("refresh_token") => {
                seen.parameter("refresh_token").and_then(|it| self.settings.identity_tokens.get(it)).cloned()
            }
            Some(_) => {
                seen.parameter("username").zip(seen.parameter("password")).and_then(|it| self.login(it))
            }
            None => self.basic_user(seen),
        };
        let tried = seen.parameter("grant_type").or(seen.header("authorization")).is_some();
        if tried && user.is_none() {
            return Reply::error(401, "UNAUTHORIZED");
        }
        let scopes = seen.parameters.iter().filter(|(key, _)| key == "scope");
        let scopes = scopes.flat_map(|(_, value)| value.split(' ')).map(String::from).collect();
        let token = format!("upstream-token-{:032x}", fastrand::u128(..));
        self.tokens.insert(token.clone(), Grant { user, scopes });
        Reply::json(&json!({"token": token, "access_token": token, "expires_in": 300}))
    }

    fn basic_permits(&self, seen: &Seen) -> bool {
        match self.basic_user(seen) {
            Some(user) => self.may_read(Some(&user), seen),
            None if seen.kind == Kind::Ping || seen.header("authorization").is_some() => false,
            None => self.may_read(None, seen),
        }
    }

    fn bearer_permits(&self, seen: &Seen) -> bool {
        let token = seen.header("authorization").and_then(|it| it.strip_prefix("Bearer "));
        token.and_then(|token| self.tokens.get(token)).is_some_and(|grant| {
            let in_scope = grant.scopes.iter().any(|granted| granted.starts_with(&scope(seen)));
            seen.kind == Kind::Ping || in_scope && self.may_read(grant.user.as_ref(), seen)
        })
    }

    fn bearer_challenges(&self, seen: &Seen) -> Vec<String> {
        let usual = match seen.kind {
            Kind::Ping => [r#"Bearer realm="{realm}",service="test""#.into()],
            _ => [r#"Bearer realm="{realm}",service="test",scope="{scope}""#.into()],
        };
        let lines = if self.settings.challenges.is_empty() { &usual[..] } else { &self.settings.challenges };
        let realm = format!("{}/token", self.urls[&Service::Token]);
        lines.iter().map(|line| line.replace("{realm}", &realm).replace("{scope}", &scope(seen))).collect()
    }

    fn may_read(&self, user: Option<&String>, seen: &Seen) -> bool {
        let readers = self.settings.readers.get(&seen.repository);
        readers.is_none_or(|readers| user.is_some_and(|user| readers.contains(user)))
    }

    fn basic_user(&self, seen: &Seen) -> Option<String> {
        let pair = BASE64_STANDARD.decode(seen.header("authorization")?.strip_prefix("Basic ")?).ok()?;
        self.login(str::from_utf8(&pair).ok()?.split_once(':')?)
    }

    fn login(&self, (user, password): (&str, &str)) -> Option<String> {
        (self.settings.users.get(user)? == password).then(|| user.into())
    }
}

fn scope(seen: &Seen) -> String {
    format!("repository:{}:pull", seen.repository)
}
