//! nginx as a registry cache, tuned as an operator who cares about speed would tune it.

use std::fs;

use crate::server::{Server, Setup};
use crate::support::programs::{Daemon, Shell, free_address};

const CONFIG: &str = include_str!("nginx.conf");

pub async fn start(setup: &Setup<'_>) -> Server {
    let (shell, address) = (Shell::new(), free_address());
    let (scheme, listen) = match setup.tls {
        None => ("http", format!("listen {address};")),
        Some(authority) => {
            let identity = authority.issue("nginx");
            shell.write("tls.pem", identity.cert + &identity.key);
            ("https", format!("listen {address} ssl; ssl_certificate tls.pem; ssl_certificate_key tls.pem;"))
        }
    };
    shell.write("listen.conf", listen);
    shell.write("upstream.conf", format!("server {};", setup.upstream.address()));
    shell.write("workers.conf", format!("worker_processes {};", if setup.one_core { "1" } else { "auto" }));
    shell.write("nginx.conf", CONFIG);

    let line = format!("{} nginx -p {} -c nginx.conf", setup.prefix(), shell.home().display());
    let has_workers = || {
        let log = fs::read_to_string(shell.home().join("error.log"));
        log.is_ok_and(|log| log.contains("start cache loader process"))
    };
    let daemon = Daemon::start(&shell, &line, has_workers).await;
    Server::new(format!("{scheme}://{address}"), Some(daemon.pid()), (daemon, shell))
}
