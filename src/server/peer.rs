//! The other end of a connection, and who its requests say they are from.

use std::net::IpAddr;
use std::sync::{Arc, Weak};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderValue, header};
use parking_lot::Mutex;
use x509_cert::der::Decode;

use super::registry::LastName;
use crate::access::{Access, Overloaded, Proof, Visitor, client_address};
use crate::cache::View;
use crate::clock::Moment;
use crate::config::{BaseUrl, Config};

#[derive(Default)]
pub struct Peer {
    /// `None` on the local socket.
    address: Option<IpAddr>,
    is_secure: bool,
    certified_user: Option<String>,
    /// Clients repeat one header on every request, so it is examined once.
    last_proof: Mutex<Option<Examined>>,
    pub(super) last_name: LastName,
}

struct Examined {
    header: HeaderValue,
    under: Weak<View>,
    until: Option<Moment>,
    proof: Arc<Proof>,
}

impl Peer {
    pub fn local() -> Self {
        Self::default()
    }

    pub fn is_local(&self) -> bool {
        self.address.is_none()
    }

    pub fn plain(address: IpAddr) -> Self {
        Self { address: Some(address.to_canonical()), ..Self::default() }
    }

    pub fn secure(address: IpAddr, tls: &rustls::ServerConnection) -> Self {
        let common_name = |der: &[u8]| {
            let certificate = x509_cert::Certificate::from_der(der).ok()?;
            Some(certificate.tbs_certificate().subject().common_name().ok()??.value().into_owned())
        };
        let certified_user = tls.peer_certificates().and_then(|chain| common_name(chain.first()?));
        Self { is_secure: true, certified_user, ..Self::plain(address) }
    }

    /// `None` for a request that shows nothing.
    pub async fn proof(
        &self,
        access: &Access,
        view: &Arc<View>,
        request: &Parts,
    ) -> Result<Option<Arc<Proof>>, Overloaded> {
        let Some(header) = request.headers.get(header::AUTHORIZATION) else {
            return Ok(self.address.is_none().then(|| Proof::Admin.into()));
        };
        if let Some(last) = &*self.last_proof.lock()
            // Behind a reverse proxy, the last request was someone else's.
            && verify_slices_are_equal(last.header.as_bytes(), header.as_bytes()).is_ok()
            && last.under.as_ptr() == Arc::as_ptr(view)
            && last.until.is_none_or(|until| Moment::now() < until)
        {
            return Ok(Some(Arc::clone(&last.proof)));
        }
        let (proof, until) =
            Box::pin(access.examine(&view.config, header.to_str().unwrap_or_default())).await?;
        let proof = Arc::new(proof);
        // A copy, since the original would keep hyper's read buffer from being reused.
        let copy = HeaderValue::from_bytes(header.as_bytes()).ok();
        let under = Arc::downgrade(view);
        *self.last_proof.lock() =
            copy.map(|header| Examined { header, under, until, proof: Arc::clone(&proof) });
        Ok(Some(proof))
    }

    pub fn visitor<'a>(&'a self, config: &Config, request: &Parts, proof: Option<&'a Proof>) -> Visitor<'a> {
        let forwarded = || request.headers.get_all("x-forwarded-for").into_iter();
        let address = match self.address {
            Some(proxy) if config.is_trusted_proxy(proxy) => {
                client_address(config, proxy, forwarded().map(|line| line.to_str().unwrap_or_default()))
            }
            address => address,
        };
        Visitor {
            proof: proof.unwrap_or(&Proof::Nothing),
            certified_user: self.certified_user.as_deref(),
            address,
        }
    }

    /// How this client reaches us, without a final slash.
    pub fn base_url(&self, config: &Config, request: &Parts) -> String {
        if let Some(url) = &config.external_url {
            return url.as_str().into();
        }
        if self.address.is_none() {
            return format!("{}://{}", if config.tls.is_some() { "https" } else { "http" }, config.listen);
        }
        let host = host(request).and_then(|host| host.parse::<Authority>().ok());
        let host = host.map_or_else(|| config.listen.to_string(), |host| host.to_string());
        format!("{}://{host}", if self.is_secure(config, request) { "https" } else { "http" })
    }

    /// Whether the client speaks HTTPS, to us or to a proxy in front.
    pub fn is_secure(&self, config: &Config, request: &Parts) -> bool {
        let is_proxied = self.address.is_some_and(|address| config.is_trusted_proxy(address));
        let forwarded = request.headers.get("x-forwarded-proto").filter(|_| is_proxied);
        let is_external =
            |url: &BaseUrl| url.url().scheme() == "https" && Some(url.authority()) == host(request);
        forwarded.map_or(self.is_secure, |scheme| scheme.as_bytes().starts_with(b"https"))
            || config.external_url.as_ref().is_some_and(is_external)
    }
}

pub fn host(request: &Parts) -> Option<&str> {
    request
        .uri
        .authority()
        .map(Authority::as_str)
        .or_else(|| request.headers.get(header::HOST)?.to_str().ok())
}
