//! A policy over a repository with many tags.

use std::time::Instant;

use serde_json::json;

use crate::measure::{Measure, Sample};
use crate::server::{Contender, REPOSITORY, Setup, UPSTREAM};
use crate::support::{Client, Image, KIB, Kind, Link, Registry};

const PAGE: usize = 1000;
const SELECTED: usize = 3;

pub struct ManyTags(Registry);

impl ManyTags {
    pub fn on(tags: usize, link: Link) -> Self {
        let (upstream, image) = (Registry::start(), Image::new(1, &[KIB]));
        (0..tags).for_each(|number| upstream.push(REPOSITORY, &format!("v1.{number}"), &image));
        upstream.set(|it| (it.page_size, it.link) = (Some(PAGE), link));
        Self(upstream)
    }

    pub async fn sample(&self, contender: Contender) -> Sample {
        let seconds = if contender == Contender::Direct { self.list().await } else { self.dry_run().await };
        Sample::from([(Measure::Time, seconds)])
    }

    async fn list(&self) -> f64 {
        let (client, start) = (Client::new(&self.0.url()), Instant::now());
        let mut next = Some(format!("/v2/{REPOSITORY}/tags/list"));
        while let Some(path) = next {
            let page = client.get(&path).await;
            assert!(page.json()["tags"].is_array(), "{page:?}");
            next = page.header("link").and_then(|link| link.split(['<', '>']).nth(1)).map(String::from);
        }
        start.elapsed().as_secs_f64()
    }

    async fn dry_run(&self) -> f64 {
        let proxy = Setup::before(&self.0).layerhaul().start();
        let filters = json!([
            {"type": "repository", "value": format!("{UPSTREAM}/{REPOSITORY}")},
            {"type": "semver", "value": ">=1.100"},
            {"type": "newest", "value": SELECTED},
        ]);
        let policy =
            proxy.admin().post("/preheat/policies", &json!({"name": "few", "filters": filters})).await;
        let (admin, path) = (proxy.admin(), format!("/preheat/policies/{}/dry-run", policy.json()["id"]));
        self.0.reset_counts();

        let start = Instant::now();
        let answer = admin.post(&path, &json!({})).await;
        let seconds = start.elapsed().as_secs_f64();

        let selected = answer.text().matches(r#""selected":true"#).count();
        assert_eq!((selected, self.0.count(Kind::Manifest)), (SELECTED, SELECTED), "{answer:?}");
        seconds
    }
}
