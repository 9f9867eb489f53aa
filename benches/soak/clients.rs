//! Clients that pull, resume and hang up. A fault may fail their requests, but never deceive them.

use std::cell::Cell;
use std::fmt;
use std::time::Duration;

use fastrand::Rng;
use http::Method;
use reqwest::Response;

use crate::support::{Answer, Client, Content, within};
use crate::{TAG, World};

/// No fault lasts this long, so a request that does is stuck.
const STUCK: Duration = Duration::from_secs(60);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Tally {
    /// A token can be expired between its issue and its first use, which makes a real refusal.
    pub refused: Cell<u64>,
    pub whole: Cell<u64>,
    failed: Cell<u64>,
    abandoned: Cell<u64>,
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [whole, failed, abandoned] = [&self.whole, &self.failed, &self.abandoned].map(Cell::get);
        write!(f, "{whole} checked, {failed} failed, {abandoned} abandoned")
    }
}

pub async fn run(world: &World, mut rng: Rng, tally: &Tally) {
    let client = Client::new(&world.proxy.url);
    while !world.is_over() {
        // The first few images get most of the pulls, so that there are hits as well as evictions.
        let number = (rng.f64().powi(3) * world.images.len() as f64) as usize;
        let (repository, image) = &world.images[number];
        check(&client, &format!("/v2/{repository}/manifests/{TAG}"), &image.manifest, 0, tally).await;
        for blob in &image.blobs {
            let path = format!("/v2/{repository}/blobs/{}", blob.digest);
            match rng.u8(..10) {
                0 => abandon(&client, &path, tally).await,
                1 => check(&client, &path, blob, rng.usize(1..blob.size()), tally).await,
                _ => check(&client, &path, blob, 0, tally).await,
            }
        }
    }
}

/// Reads `content` from `offset` to its end. Bytes that equal the original have its digest too.
async fn check(client: &Client, path: &str, content: &Content, offset: usize, tally: &Tally) {
    let client = if offset > 0 { client.range(&format!("{offset}-")) } else { client.clone() };
    let answer = within(STUCK, async { Some(Answer::read(open(&client, path).await?).await) }).await;
    let Some(answer) = answer.filter(|it| it.ended_cleanly && it.status != 429 && it.status < 500) else {
        tally.failed.update(|count| count + 1);
        return tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
    };
    if answer.status == 401 {
        tally.refused.update(|count| count + 1);
        return tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
    }
    // With no length from the upstream, a relayed blob cannot be given in ranges, and comes whole.
    let offset = if answer.status == 200 && answer.header("content-length").is_none() { 0 } else { offset };
    let status = if offset > 0 { 206 } else { 200 };
    assert!(
        answer.status == status && answer.body == content.bytes[offset..],
        "{path} from {offset}: {answer:?}"
    );
    tally.whole.update(|count| count + 1);
}

async fn abandon(client: &Client, path: &str, tally: &Tally) {
    drop(within(STUCK, open(client, path)).await);
    tally.abandoned.update(|count| count + 1);
}

async fn open(client: &Client, path: &str) -> Option<Response> {
    client.request(Method::GET, path).send().await.ok()
}
