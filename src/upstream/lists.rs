//! Tag lists and referrers, whole, however the upstream pages them.

use http::{HeaderMap, Method, header};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::error::{Result, UpstreamError};
use super::reply::Reply;
use super::route::{Route, Server};
use super::transport::{Request, follow};
use crate::oci::{Digest, MANIFEST_LIMIT, Repository, Tag};

const PAGE_LIMIT: usize = 1000;
const TAG_LIST_LIMIT: usize = 32 << 20;

impl Route {
    /// Entries that are not tags are left out.
    pub async fn tags(&self) -> Result<Vec<Tag>> {
        #[derive(Deserialize)]
        struct Page {
            #[serde(deserialize_with = "Option::deserialize")]
            tags: Option<Vec<Option<String>>>,
        }
        let pages: Vec<Page> = self.pages(self.get("tags/list"), TAG_LIST_LIMIT).await?;
        Ok(pages
            .into_iter()
            .flat_map(|page| page.tags)
            .flatten()
            .flatten()
            .flat_map(|tag| tag.parse())
            .collect())
    }

    /// Each entry as the upstream wrote it. `NotFound` means that it has no referrers API.
    pub async fn referrers(&self, subject: &Digest) -> Result<Vec<Box<RawValue>>> {
        #[derive(Deserialize)]
        struct Page {
            manifests: Option<Vec<Box<RawValue>>>,
        }
        let pages: Vec<Page> = self.pages(self.get(&format!("referrers/{subject}")), MANIFEST_LIMIT).await?;
        Ok(pages.into_iter().flat_map(|page| page.manifests).flatten().collect())
    }

    /// All of the registry's. The route's own repository only decides which credentials are used.
    pub async fn catalog(&self) -> Result<Vec<Repository>> {
        #[derive(Deserialize)]
        struct Page {
            #[serde(deserialize_with = "Option::deserialize")]
            repositories: Option<Vec<String>>,
        }
        let endpoint = &self.upstream.main;
        let pages: Vec<Page> = self.pages(endpoint.request_beside("_catalog")?, TAG_LIST_LIMIT).await?;
        Ok(pages
            .into_iter()
            .flat_map(|page| page.repositories)
            .flatten()
            .filter_map(|name| endpoint.unprefixed(&name))
            .collect())
    }

    fn get(&self, path: &str) -> Request {
        self.origin().request(Method::GET, path, HeaderMap::new())
    }

    async fn pages<P: DeserializeOwned>(&self, mut request: Request, mut room: usize) -> Result<Vec<P>> {
        let _place = self.upstream.admit(&self.upstream.allowance.lookups)?;
        let origin = self.origin();
        let mut pages = Vec::new();
        while pages.len() < PAGE_LIMIT {
            let (reply, body) = origin.attempt(origin.page(&request, room)).await?;
            room -= body.len();
            let not_a_list = |_| UpstreamError::invalid(format!("{} answered with no list", reply.host()));
            pages.push(serde_json::from_slice(&body).map_err(not_a_list)?);
            let Some(link) = reply.headers(header::LINK).find_map(next_link) else { return Ok(pages) };
            let next = follow(&reply.from.url, link);
            let is_familiar =
                |url: &url::Url| origin.endpoint.is_own(url) || url.origin() == reply.from.url.origin();
            request.to.url = next.filter(is_familiar).ok_or_else(|| {
                UpstreamError::invalid(format!("{} continues its list on another server", reply.host()))
            })?;
            request.to.public_only = reply.from.public_only;
        }
        Err(UpstreamError::invalid(format!("the upstream's list has more than {PAGE_LIMIT} pages")))
    }
}

impl Server {
    async fn page(&self, request: &Request, room: usize) -> Result<(Reply, bytes::Bytes)> {
        let reply = if self.endpoint.is_own(&request.to.url) {
            self.send(request).await?
        } else {
            self.endpoint.transport.send(request.clone()).await?
        };
        // Registries without the referrers API or a catalog have odd ways to say so.
        let path = request.to.url.path();
        let is_optional = path.rsplit('/').nth(1) == Some("referrers") || path.ends_with("/_catalog");
        let is_unsupported = matches!(reply.status().as_u16(), 400 | 405 | 406 | 501);
        let was_redirected = reply.from.url != request.to.url;
        let mut reply = match reply.success().await.and_then(Reply::unless_web_page) {
            Err(_) if is_optional && is_unsupported => return Err(UpstreamError::NotFound),
            Err(UpstreamError::Invalid(_)) if is_optional && was_redirected => {
                return Err(UpstreamError::NotFound);
            }
            reply => reply?,
        };
        let body = reply.body(room).await?;
        Ok((reply, body))
    }
}

fn next_link(line: &str) -> Option<&str> {
    let mut links = line.split('<').filter_map(|link| link.split_once('>'));
    links.find(|(_, parameters)| parameters.replace(['"', ' '], "").contains("rel=next")).map(|(url, _)| url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_links_lead_only_to_http_and_carry_no_login() {
        let base = "https://a.test/v2/app/tags/list".parse().unwrap();
        let samples = [
            r#"</v2/app/tags/list?last=a&n=2>; rel="next""#,
            "<a>; rel=prev, <https://u:p@b.test/?a>;rel=next",
        ];
        crate::fuzz::fuzz(&samples, |text| {
            if let Some(url) = next_link(text).and_then(|link| follow(&base, link)) {
                assert!(matches!(url.scheme(), "http" | "https") && !url.authority().contains('@'));
            }
        });
    }
}
