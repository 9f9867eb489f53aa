//! The local users' file.

use std::collections::HashMap;

use super::Secret;

/// Each user's bcrypt hash.
#[derive(Debug, Default)]
pub struct Users(HashMap<String, Secret>);

impl Users {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let mut users = HashMap::new();
        for (line, number) in text.lines().flat_map(|line| line.split('\r')).map(str::trim).zip(1..) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let entry = line.split_once(':').filter(|(_, hash)| is_usable(hash));
            let (name, hash) = entry.ok_or_else(|| {
                format!("line {number} is not user:bcrypt-hash; write it with `htpasswd -B`")
            })?;
            if users.insert(name.into(), hash.into()).is_some() {
                return Err(format!("line {number} lists {name:?} a second time"));
            }
        }
        Ok(Self(users))
    }

    pub fn hash_of(&self, user: &str) -> Option<&Secret> {
        self.0.get(user)
    }
}

/// bcrypt parses any cost, but with one outside its range no password would ever match.
fn is_usable(hash: &str) -> bool {
    hash.parse::<bcrypt::HashParts>().is_ok_and(|parts| (4..=31).contains(&parts.get_cost()))
}
