//! Tag lists, referrers and the catalog.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use http::{HeaderName, HeaderValue, Response, StatusCode, header};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use super::error::RegistryError;
use super::route::parameter;
use super::{Answer, Exchange, json_response};
use crate::access::Source;
use crate::cache::{self, Content, Puller, Target};
use crate::metrics::Outcome;
use crate::oci::{Digest, ErrorCode, Name, OCI_INDEX, Registry, Tag};

const TAG_PAGE_LIMIT: usize = 100_000;
const CATALOG_PAGE_LIMIT: usize = 1000;
const CATALOG_CHECKS: usize = 32;
const FILTERS_APPLIED: HeaderName = HeaderName::from_static("oci-filters-applied");

pub struct Page {
    length: usize,
    after: Option<String>,
}

impl Exchange<'_> {
    pub(super) fn tag_page(&self) -> Result<Page, RegistryError> {
        self.page(TAG_PAGE_LIMIT)
    }

    fn page(&self, limit: usize) -> Result<Page, RegistryError> {
        let length = parameter(&self.request, "n").unwrap_or_default();
        if !length.bytes().all(|byte| byte.is_ascii_digit()) {
            let code = ErrorCode::PaginationNumberInvalid;
            return Err(RegistryError::new(
                StatusCode::BAD_REQUEST,
                code,
                "n must be a number of zero or more",
            ));
        }
        let after = parameter(&self.request, "last").filter(|last| !last.is_empty()).map(String::from);
        Ok(Page { length: length.parse().unwrap_or(limit).min(limit), after })
    }

    /// `rest` is everything from this page on.
    fn paged(
        &self,
        page: &Page,
        rest: &[&str],
        document: impl FnOnce(&[&str]) -> serde_json::Value,
    ) -> Response<Content> {
        let (entries, later) = rest.split_at(page.length.min(rest.len()));
        let mut response = json_response(&document(entries));
        if let Some(last) = entries.last().filter(|_| !later.is_empty()) {
            let mut query = form_urlencoded::Serializer::new(String::new());
            query.append_pair("n", &page.length.to_string()).append_pair("last", last);
            query.extend_pairs(parameter(&self.request, "ns").map(|ns| ("ns", ns)));
            let link = format!(r#"<{}?{}>; rel="next""#, self.request.uri.path(), query.finish());
            response.headers_mut().extend(HeaderValue::try_from(link).map(|link| (header::LINK, link)));
        }
        response
    }

    pub(super) async fn tags(
        &self,
        name: &str,
        target: &Arc<Target>,
        page: Page,
        puller: &Puller,
    ) -> cache::Result<(Response<Content>, Outcome)> {
        let (tags, outcome) = target.tags(page.after.is_some(), puller).await?;
        let is_past =
            |tag: &Tag| page.after.as_ref().is_some_and(|last| Tag::order(tag.as_str(), last).is_le());
        let rest: Vec<_> =
            tags[tags.partition_point(is_past)..].iter().take(page.length + 1).map(Tag::as_str).collect();
        Ok((self.paged(&page, &rest, |tags| json!({"name": name, "tags": tags})), outcome))
    }

    pub(super) async fn referrers(
        &self,
        target: &Arc<Target>,
        subject: &Digest,
        puller: &Puller,
    ) -> cache::Result<(Response<Content>, Outcome)> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Entry {
            artifact_type: String,
        }
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Index {
            schema_version: u8,
            media_type: &'static str,
            manifests: Vec<Box<RawValue>>,
        }
        let (mut manifests, outcome) = target.referrers(subject, puller).await?;
        // No media type has a space, but an unescaped `+` reads as one.
        let filter = parameter(&self.request, "artifactType")
            .filter(|it| !it.is_empty())
            .map(|it| it.replace(' ', "+"));
        if let Some(wanted) = &filter {
            manifests.retain(|it| {
                serde_json::from_str(it.get()).is_ok_and(|it: Entry| it.artifact_type == *wanted)
            });
        }
        let mut response = json_response(&Index { schema_version: 2, media_type: OCI_INDEX, manifests });
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(OCI_INDEX));
        response
            .headers_mut()
            .extend(filter.map(|_| (FILTERS_APPLIED, HeaderValue::from_static("artifactType"))));
        Ok((response, outcome))
    }

    /// Lists what is held and this client could pull, under the names that it would pull by.
    pub(super) async fn catalog(&self) -> Answer {
        let page = self.page(CATALOG_PAGE_LIMIT)?;
        let held = self
            .view
            .repositories()
            .await
            .map_err(|it| RegistryError::from_cache(it, ErrorCode::NameUnknown))?;
        let mut held: Vec<_> = held.into_iter().map(|name| (self.path_of(&name), name)).collect();
        held.retain(|(path, _)| page.after.as_ref().is_none_or(|last| path > last));
        held.sort_unstable();
        let checks =
            stream::iter(held).map(|(path, name)| async move { self.may_pull(name).await.then_some(path) });
        let readable = checks.buffered(CATALOG_CHECKS).filter_map(std::future::ready);
        let paths: Vec<String> = readable.take(page.length + 1).collect().await;
        let paths: Vec<_> = paths.iter().map(String::as_str).collect();
        Ok(self.paged(&page, &paths, |paths| json!({"repositories": paths})))
    }

    fn path_of(&self, name: &Name) -> String {
        let (registry, repository) = (name.registry(), name.repository().as_str());
        let is_ambiguous =
            repository.split_once('/').is_some_and(|(first, _)| Registry::looks_like_one(first));
        if *registry == self.view.config.default_upstream && !is_ambiguous {
            return repository.into();
        }
        format!("{}/{repository}", registry.as_path_component())
    }

    /// A login is not tried, since that would show it to every upstream.
    async fn may_pull(&self, name: Name) -> bool {
        let Ok(target) = self.view.target(&name).await else { return false };
        let source = Source { name, is_from_ns: false };
        match self.visitor().puller(&source, &target) {
            Ok(puller) if *target.name() == source.name => {
                target.is_listed_for(&Puller { login: None, ..puller }).await
            }
            _ => false,
        }
    }
}
