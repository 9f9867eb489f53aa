use std::time::Duration;

use bytes::Bytes;

use super::*;

async fn open(root: &Path, limit: u64) -> Arc<Store> {
    let store = Store::open(root, Some(limit)).unwrap();
    store.scanned().await;
    // The scanning thread holds the store, and so its lock, a moment longer.
    while Arc::strong_count(&store) > 1 {
        std::thread::yield_now();
    }
    store
}

/// Stores `size` copies of `byte`, and says what that evicted.
fn put(store: &Arc<Store>, byte: u8, size: usize) -> Result<(Arc<Entry>, Vec<Digest>), NoRoom> {
    let (bytes, partial) = (Bytes::from(vec![byte; size]), store.begin()?);
    let evicted = partial.reserve(size as u64)?;
    partial.file().write(0, std::slice::from_ref(&bytes))?;
    Ok((partial.commit(Algorithm::Sha256.digest(&bytes))?, evicted))
}

fn in_seconds(seconds: u64) -> Moment {
    Moment::now().after(Duration::from_secs(seconds))
}

#[tokio::test]
async fn eviction_takes_the_least_recently_used_file_that_nobody_reads() {
    let root = tempfile::tempdir().unwrap();
    let store = open(root.path(), 300).await;
    let [a, b, c] = [1, 2, 3].map(|byte| put(&store, byte, 100).unwrap().0);
    for (entry, seconds) in [(&b, 1), (&c, 2), (&a, 3)] {
        entry.touch(in_seconds(seconds));
    }
    let _reader = store.open_file(&b).unwrap();
    assert_eq!(put(&store, 4, 100).unwrap().1, [c.digest]);
    assert_eq!(store.used(), 300);
}

#[tokio::test]
async fn what_cannot_fit_evicts_nothing() {
    let root = tempfile::tempdir().unwrap();
    let store = open(root.path(), 300).await;
    let [a, b] = [1, 2].map(|byte| put(&store, byte, 100).unwrap().0);
    let reader = store.open_file(&a).unwrap();
    assert!(matches!(put(&store, 3, 250), Err(NoRoom::OverLimit(250))));
    assert_eq!((b.is_gone(), store.used()), (false, 200));
    drop(reader);
    assert_eq!(put(&store, 3, 250).unwrap().1.len(), 2);
}

#[tokio::test]
async fn a_cut_file_is_forgotten_and_a_rewritten_one_is_doubted() {
    let root = tempfile::tempdir().unwrap();
    let store = open(root.path(), 300).await;
    let [cut, rewritten] = [1, 2].map(|byte| put(&store, byte, 100).unwrap().0);
    fs::write(store.path(&cut.digest), [1; 50]).unwrap();
    File::open(store.path(&rewritten.digest)).unwrap().set_modified(in_seconds(5).into()).unwrap();
    store.flush();
    assert!(store.open_file(&cut).unwrap().is_none());
    assert!(store.open_file(&rewritten).unwrap().is_some() && !rewritten.is_verified());
    assert_eq!(store.used(), 100);
}

#[tokio::test]
async fn a_restart_keeps_files_and_their_order_but_not_partial_ones() {
    let root = tempfile::tempdir().unwrap();
    let store = open(root.path(), 200).await;
    let [old, new] = [1, 2].map(|byte| put(&store, byte, 100).unwrap().0);
    old.touch(Moment::now());
    store.flush();
    fs::write(root.path().join("partial/0"), "left by a crash").unwrap();
    assert!(matches!(Store::open(root.path(), None), Err(OpenError::Locked(_))));
    drop(store);
    assert_eq!(put(&open(root.path(), 200).await, 3, 100).unwrap().1, [new.digest]);
}
