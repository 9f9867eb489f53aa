//! Calls between replicas. Each is signed, for its method and target, with a key from the database.

use std::time::Duration;

use aws_lc_rs::hmac;
use http::request::Parts;
use http::{HeaderName, Method};
use reqwest::{Client, RequestBuilder};

use crate::cache::{CacheError, Result};
use crate::clock::Moment;

const SIGNATURE: HeaderName = HeaderName::from_static("layerhaul-replica");
/// It allows for clocks that differ.
const LIFETIME: Duration = Duration::from_mins(5);

pub struct Calls {
    key: hmac::Key,
    client: Client,
}

impl Calls {
    pub(super) fn new(key: &str) -> Result<Self> {
        let client = Client::builder().no_proxy().no_gzip().no_zstd().no_deflate().tls_certs_only([]);
        let client =
            client.redirect(reqwest::redirect::Policy::none()).connect_timeout(Duration::from_secs(1));
        let client = client.pool_idle_timeout(Duration::from_secs(10)).build();
        let client = client.map_err(|error| CacheError::Storage(error.to_string().into()))?;
        Ok(Self { key: hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), client })
    }

    /// `target` is a path and query.
    pub fn to(&self, address: &str, method: Method, target: &str) -> RequestBuilder {
        let until = Moment::now().after(LIFETIME).micros();
        let signature = hmac::sign(&self.key, format!("{until} {method} {target}").as_bytes());
        let signature = format!("{until} {}", base16ct::lower::encode_string(signature.as_ref()));
        self.client.request(method, format!("http://{address}{target}")).header(SIGNATURE, signature)
    }

    pub fn is_from_replica(&self, request: &Parts) -> bool {
        let check = || {
            let (until, signature) = request.headers.get(SIGNATURE)?.to_str().ok()?.split_once(' ')?;
            let signed = format!("{until} {} {}", request.method, request.uri.path_and_query()?);
            hmac::verify(&self.key, signed.as_bytes(), &base16ct::lower::decode_vec(signature).ok()?).ok()?;
            Some(Moment::now().micros() < until.parse().ok()?)
        };
        check() == Some(true)
    }
}
