//! The answers of a registry in good health.

use serde_json::{Value, json};

use super::{Kind, Reply, Repository, Seen, Service, State};
use crate::support::image::{Content, MANIFEST_TYPES, OCI_INDEX};

impl State {
    pub(super) fn answer(&mut self, seen: &Seen) -> Reply {
        match seen.service {
            Service::Token => self.issue_token(seen),
            Service::Cdn => self.answer_as_cdn(seen),
            Service::Registry if !seen.path.starts_with(&format!("{}/v2/", self.settings.base_path)) => {
                Reply::new(404, "no such page")
            }
            Service::Registry => {
                self.refusal(seen).or_else(|| self.redirect(seen)).unwrap_or_else(|| self.content(seen))
            }
        }
    }

    /// Like S3, it refuses a second credential and a URL that was signed for another method.
    fn answer_as_cdn(&self, seen: &Seen) -> Reply {
        if seen.header("authorization").is_some() {
            Reply::new(400, "<Error>only one way to authenticate is allowed</Error>")
        } else if !seen.target.ends_with(&self.signed_query(seen)) {
            Reply::new(403, "<Error>the signature is wrong or has expired</Error>")
        } else {
            let mut reply = self.content(seen);
            reply.headers.remove("docker-content-digest");
            reply
        }
    }

    /// The escapes do not survive a client that decodes and re-encodes the query.
    fn signed_query(&self, seen: &Seen) -> String {
        format!("signature=cdn-secret%2f{}%20{}", self.signature, seen.method)
    }

    fn redirect(&self, seen: &Seen) -> Option<Reply> {
        let redirected = match seen.kind {
            Kind::Blob => self.settings.cdn && self.find_blob(seen).is_some(),
            Kind::Manifest | Kind::Tags => self.settings.redirect_everything,
            _ => false,
        };
        if !redirected {
            return None;
        }
        let hop = seen.parameter("hop").map_or(0, |hop| hop.parse().unwrap());
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(seen.parameters.iter().filter(|(key, _)| key != "hop"));
        Some(if hop < self.settings.relative_redirects {
            let query = query.append_pair("hop", &(hop + 1).to_string()).finish();
            Reply::new(302, "").with("location", &format!("{}?{query}", seen.path))
        } else {
            let query = [query.finish(), self.signed_query(seen)].join("&");
            let cdn = &self.urls[&Service::Cdn];
            let location = format!("{cdn}/region{}?{}", seen.path, query.trim_start_matches('&'));
            Reply::new(307, "").with("location", &location)
        })
    }

    fn content(&self, seen: &Seen) -> Reply {
        match (seen.kind, self.repositories.get(&seen.repository)) {
            (Kind::Ping, _) => {
                Reply::json(&json!({})).with("docker-distribution-api-version", "registry/2.0")
            }
            (Kind::Referrers, _) if !self.settings.referrers_api => Reply::new(404, "no such page"),
            (Kind::Token | Kind::Other, _) => Reply::new(404, "no such page"),
            (_, None) => Reply::error(404, "NAME_UNKNOWN"),
            (Kind::Manifest, Some(repository)) => manifest(repository, seen),
            (Kind::Blob, Some(_)) => self.blob(seen),
            (Kind::Tags, Some(repository)) => self.tags(repository, seen),
            (Kind::Referrers, Some(repository)) => self.referrers(repository, seen),
        }
    }

    fn find_blob(&self, seen: &Seen) -> Option<&Content> {
        self.repositories.get(&seen.repository)?.blobs.get(&seen.reference)
    }

    fn blob(&self, seen: &Seen) -> Reply {
        let Some(blob) = self.find_blob(seen) else { return Reply::error(404, "BLOB_UNKNOWN") };
        let whole = Reply::new(200, blob.bytes.clone())
            .with("content-type", "application/octet-stream")
            .with("docker-content-digest", &blob.digest);
        if self.settings.ignore_ranges {
            return whole;
        }
        let whole = whole.with("accept-ranges", "bytes");
        let Some(range) = seen.header("range") else { return whole };
        let size = blob.size();
        match http_range_header::parse_range_header(range).and_then(|ranges| ranges.validate(size as u64)) {
            Ok(ranges) => whole.part(*ranges[0].start() as usize..*ranges[0].end() as usize + 1),
            Err(_) => Reply::new(416, "").with("content-range", &format!("bytes */{size}")),
        }
    }

    fn tags(&self, repository: &Repository, seen: &Seen) -> Reply {
        let entries = repository.tags.keys().map(|tag| (tag, json!(tag)));
        self.page(seen, entries, |tags| Reply::json(&json!({"name": seen.repository, "tags": tags})))
    }

    fn referrers(&self, repository: &Repository, seen: &Seen) -> Reply {
        let entries = repository.manifests.iter().filter_map(|(digest, manifest)| {
            let document = manifest.json();
            let mut entry = manifest.descriptor();
            for field in ["artifactType", "annotations"].into_iter().filter(|it| !document[it].is_null()) {
                entry[field] = document[field].clone();
            }
            (document["subject"]["digest"] == seen.reference).then_some((digest, entry))
        });
        self.page(seen, entries, |manifests| {
            let index = json!({"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": manifests});
            Reply::new(200, index.to_string()).with("content-type", OCI_INDEX)
        })
    }

    /// The page that `seen` asks for, of entries that are sorted by key.
    fn page<'a>(
        &self,
        seen: &Seen,
        entries: impl Iterator<Item = (&'a String, Value)>,
        render: impl FnOnce(Vec<Value>) -> Reply,
    ) -> Reply {
        let asked = seen.parameter("n").and_then(|n| n.parse().ok()).filter(|&n| n > 0);
        let size = asked.into_iter().chain(self.settings.page_size).min().unwrap_or(usize::MAX);
        let mut rest = entries.filter(|(key, _)| Some(key.as_str()) > seen.parameter("last"));
        let (keys, values): (Vec<_>, _) = rest.by_ref().take(size).unzip();
        let reply = render(values);
        match keys.last().zip(rest.next()) {
            Some((last, _)) => {
                let path = seen.path.trim_start_matches("/region");
                let origin = if seen.service == Service::Cdn { &self.urls[&Service::Registry] } else { "" };
                reply.with("link", &format!(r#"<{origin}{path}?last={last}&n={size}>; rel="next""#))
            }
            None => reply,
        }
    }
}

/// Like distribution, it ignores `*/*` and hides a manifest whose type was not asked for.
fn manifest(repository: &Repository, seen: &Seen) -> Reply {
    let digest = repository.tags.get(&seen.reference).unwrap_or(&seen.reference);
    let accepted = |manifest: &&Content| {
        let media_type = manifest.media_type.as_str();
        let mut accept = seen.headers.get_all("accept").iter();
        !MANIFEST_TYPES.contains(&media_type) || accept.any(|it| it.to_str().unwrap().contains(media_type))
    };
    match repository.manifests.get(digest).filter(accepted) {
        Some(manifest) => Reply::new(200, manifest.bytes.clone())
            .with("content-type", &manifest.media_type)
            .with("docker-content-digest", digest),
        None => Reply::error(404, "MANIFEST_UNKNOWN"),
    }
}
