//! Passwords, and the two ways in which clients present them.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::Method;

use super::{Answer, Client};

#[derive(Clone, Copy, Debug)]
pub struct Login {
    pub user: &'static str,
    pub password: &'static str,
}

impl Login {
    /// `user:password` in base64, as in a Basic header or a Docker `config.json`.
    pub fn encoded(self) -> String {
        BASE64_STANDARD.encode(format!("{}:{}", self.user, self.password))
    }

    pub fn basic(self) -> String {
        format!("Basic {}", self.encoded())
    }

    /// A line of an htpasswd file. The lowest `cost` is 4.
    pub fn htpasswd(self, cost: u32) -> String {
        format!("{}:{}\n", self.user, bcrypt::hash(self.password, cost).unwrap())
    }
}

/// Where a Bearer challenge sends the client.
#[derive(Debug)]
pub struct Challenge {
    pub realm: String,
    /// The service and the scope, if they were given.
    pub parameters: Vec<(String, String)>,
}

impl Answer {
    #[track_caller]
    pub fn challenge(&self) -> Challenge {
        let header = self.header("www-authenticate").unwrap_or_else(|| panic!("no challenge: {self:?}"));
        let challenges = http_auth::parse_challenges(header).unwrap();
        let bearer = challenges.iter().find(|it| it.scheme == "Bearer").expect("a Bearer challenge");
        let pairs = bearer.params.iter().map(|(key, value)| ((*key).to_owned(), value.to_unescaped()));
        let (mut realm, parameters): (Vec<_>, _) = pairs.partition(|(key, _)| key == "realm");
        Challenge { realm: realm.pop().expect("a realm").1, parameters }
    }

    /// The `Authorization` value that a token service's answer grants, if it grants one.
    pub fn bearer(&self) -> Option<String> {
        let reply = self.is_whole().then(|| self.json())?;
        Some(format!("Bearer {}", reply["access_token"].as_str().or(reply["token"].as_str())?))
    }
}

impl Client {
    /// The same client, sending this `Authorization` value.
    pub fn authorized(&self, authorization: &str) -> Self {
        self.with_header("authorization", authorization)
    }

    /// The same client, sending a password on every request.
    pub fn basic(&self, login: Login) -> Self {
        self.authorized(&login.basic())
    }

    /// Asks the token service by GET, as Docker does.
    pub async fn ask_for_token(&self, challenge: &Challenge, login: Option<Login>) -> Answer {
        let url = url::Url::parse_with_params(&challenge.realm, &challenge.parameters).unwrap();
        let client = login.map_or_else(|| self.clone(), |login| self.basic(login));
        Answer::read(client.request_to(Method::GET, url).send().await.unwrap()).await
    }

    /// Asks the token service by the OAuth2 POST, as containerd does.
    pub async fn post_for_token(&self, challenge: &Challenge, login: Login) -> Answer {
        let grant = [
            ("grant_type", "password"),
            ("client_id", "test"),
            ("username", login.user),
            ("password", login.password),
        ];
        let given = challenge.parameters.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let form: Vec<_> = given.chain(grant).collect();
        let request = self.request_to(Method::POST, challenge.realm.parse().unwrap()).form(&form);
        Answer::read(request.send().await.unwrap()).await
    }

    /// Meets the challenge that `path` gives, and returns the `Authorization` value to go on with.
    pub async fn token_for(&self, path: &str, login: Option<Login>) -> String {
        let reply = self.ask_for_token(&self.head(path).await.challenge(), login).await;
        reply.bearer().unwrap_or_else(|| panic!("no token for {path}: {reply:?}"))
    }
}
