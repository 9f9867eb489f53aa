//! A way to the store that counts requests, and can stall in the middle of an upload.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use crate::support::{Tier, eventually};

const END_OF_REQUEST_LINE: &str = " HTTP/1.1\r\n";

pub struct Relay {
    requests: AtomicUsize,
    /// How many more bytes may go to the store.
    allowance: AtomicUsize,
}

impl Relay {
    /// The tier's replicas will go through it.
    pub fn before(tier: &mut Tier) -> Arc<Self> {
        let (listener, store) = (TcpListener::bind("127.0.0.1:0").unwrap(), tier.store.address);
        tier.endpoint = listener.local_addr().unwrap();
        let relay = Arc::new(Self { requests: 0.into(), allowance: usize::MAX.into() });
        let shared = Arc::clone(&relay);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let relay = Arc::clone(&shared);
                thread::spawn(move || relay.carry(client, store));
            }
        });
        relay
    }

    pub fn requests(&self) -> usize {
        self.requests.load(SeqCst)
    }

    /// What comes after that is swallowed.
    pub fn allow(&self, bytes: usize) {
        self.allowance.store(bytes, SeqCst);
    }

    pub async fn stalls(&self) {
        eventually("the upload stalls", async || self.allowance.load(SeqCst) == 0).await;
    }

    fn carry(&self, mut client: TcpStream, store: SocketAddr) -> std::io::Result<()> {
        let (mut store, mut buffer) = (TcpStream::connect(store)?, vec![0; 1 << 16]);
        let (mut answers, mut back) = (store.try_clone()?, client.try_clone()?);
        thread::spawn(move || {
            std::io::copy(&mut answers, &mut back).ok();
            back.shutdown(Shutdown::Both)
        });
        let mut has_stalled = false;
        while let Ok(length @ 1..) = client.read(&mut buffer) {
            let start = String::from_utf8_lossy(&buffer[..length.min(1000)]);
            self.requests.fetch_add(start.contains(END_OF_REQUEST_LINE).into(), SeqCst);
            let left = self.allowance.update(SeqCst, SeqCst, |left| left.saturating_sub(length));
            has_stalled |= left <= length;
            if !has_stalled {
                store.write_all(&buffer[..length])?;
            }
        }
        store.shutdown(Shutdown::Both)
    }
}
