//! Keeps what the internet tells us to dial away from private networks.

use std::net::{IpAddr, SocketAddr};
use std::sync::LazyLock;

use ipnet::IpNet;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

pub const PRIVATE_ADDRESS: &str =
    "its address is private, which a wildcard or a public upstream may not lead to";

static PRIVATE: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let networks = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
                    192.168.0.0/16 224.0.0.0/3 ::/96 64:ff9b:1::/48 fc00::/7 fe80::/9 ff00::/8";
    networks.split_whitespace().flat_map(str::parse).collect()
});

pub fn is_public(address: IpAddr) -> bool {
    let address = match address.to_canonical() {
        // NAT64 leads to the IPv4 address in the last four bytes.
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            IpAddr::V4((v6.to_bits() as u32).into())
        }
        other => other,
    };
    !PRIVATE.iter().any(|network| network.contains(&address))
}

/// Whether the host is private on its face. Other names are judged when they are resolved.
pub fn is_plainly_private(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => !is_public(address.into()),
        Some(Host::Ipv6(address)) => !is_public(address.into()),
        Some(Host::Domain(name)) => name.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
        None => true,
    }
}

/// Filtering the very addresses that are dialled leaves no gap for a name to change its answer in.
pub struct PublicResolver;

impl Resolve for PublicResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let public: Vec<SocketAddr> = found.filter(|address| is_public(address.ip())).collect();
            if public.is_empty() {
                Err(PRIVATE_ADDRESS.into())
            } else {
                Ok(Box::new(public.into_iter()) as Addrs)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_private_host_is_seen_through() {
        let is_private = |host: &str| is_plainly_private(&format!("http://{host}/").parse().unwrap());
        let private = "127.1 0x7f000001 0 10.1.2.3 169.254.1.1 100.64.0.1 [::1] [::] [::ffff:10.0.0.1] [fd00::1] \
                       [fe80::1] [64:ff9b::a00:1] localhost a.localhost.";
        private.split_whitespace().for_each(|host| assert!(is_private(host), "{host}"));
        for host in ["203.0.113.7", "172.32.0.1", "[2001:db8::1]", "[64:ff9b::cb00:7107]", "registry.test"] {
            assert!(!is_private(host), "{host}");
        }
    }

    #[tokio::test]
    async fn a_name_with_only_private_addresses_does_not_resolve() {
        let error = PublicResolver.resolve("localhost".parse().unwrap()).await.err().unwrap();
        assert_eq!(error.to_string(), PRIVATE_ADDRESS);
    }
}
