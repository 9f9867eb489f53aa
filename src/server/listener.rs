//! Taking connections, within their limit.

use std::os::unix::fs::DirBuilderExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::net::{TcpListener, UnixListener};
use tokio::time::sleep;

use super::{Server, local_socket};

const PAUSE: Duration = Duration::from_millis(20);

impl Server {
    pub(super) async fn accept(self: &Arc<Self>, listener: TcpListener, is_for_replicas: bool) {
        let mut was_failing = false;
        loop {
            // Those past the limit wait in the kernel's queue. Clients leave room for replicas.
            let share = if is_for_replicas { 2 } else { 1 };
            while self.connections.len()
                >= self.cache().view().config.limits.connections.get() as usize * share
            {
                sleep(PAUSE).await;
            }
            let accepted = listener.accept().await;
            let is_news = !std::mem::replace(&mut was_failing, accepted.is_err());
            match accepted {
                Ok((stream, from)) => drop(self.connections.spawn(Arc::clone(self).serve_tcp(
                    stream,
                    from.ip(),
                    is_for_replicas,
                ))),
                // Most likely there are no descriptors left, until some connection ends.
                Err(error) => {
                    if is_news {
                        tracing::warn!(%error, "cannot accept connections");
                    }
                    sleep(PAUSE).await;
                }
            }
        }
    }

    /// Serves the management API on [`local_socket`] until the server is closed.
    pub fn listen_locally(self: &Arc<Self>) -> anyhow::Result<()> {
        let path = local_socket(&self.cache().view().config.data_dir);
        let bind = || {
            let directory = path.parent().unwrap_or(&path);
            // The lock on the data directory shows that whoever made it is gone.
            std::fs::remove_dir_all(directory).ok();
            std::fs::DirBuilder::new().mode(0o700).create(directory)?;
            UnixListener::bind(&path)
        };
        let listener = bind().with_context(|| format!("cannot listen on {}", path.display()))?;
        let server = Arc::clone(self);
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(async move {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => {
                        drop(server.connections.spawn(Arc::clone(&server).serve_local(stream)))
                    }
                    Err(_) => sleep(PAUSE).await,
                }
            }
        }));
        Ok(())
    }
}
