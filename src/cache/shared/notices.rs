//! Making this replica's memory and disk follow what the others have changed.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::cache::repo::RepoId;
use crate::cache::{Core, Result};
use crate::catalog::{Notice, Removed, Visibility, Write, parse_key};
use crate::clock::Moment;
use crate::oci::{Name, Tag};

const POLL: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_mins(1);

impl Core {
    pub(super) async fn follow_notices(self: &Arc<Self>, mut last: i64) {
        let catalog = &self.catalog;
        loop {
            let notices = catalog.watch(catalog.notices_after(last)).await.unwrap_or_default();
            let mut is_idle = notices.len() < 100;
            for (id, sender, notice) in notices {
                // After a long absence, some have been pruned.
                let notice = match notice.filter(|_| id == last + 1) {
                    Some(_) if sender == catalog.replica => None,
                    notice => Some(notice.unwrap_or(Notice::Everything)),
                };
                if let Some(notice) = notice
                    && !matches!(timeout(PATIENCE, self.heed(notice)).await, Ok(Ok(())))
                {
                    is_idle = true;
                    break;
                }
                last = id;
            }
            if is_idle {
                sleep(POLL).await;
            }
        }
    }

    async fn heed(self: &Arc<Self>, notice: Notice) -> Result<()> {
        match notice {
            Notice::Repository { name, record, as_of } => {
                let as_of = Moment::from_micros(as_of).min(Moment::now());
                self.catalog.own().apply(&Write::Repository(name.clone(), record, as_of)).await?;
                if let Some(repo) = Name::from_qualified(&name).ok().and_then(|name| self.repos.in_use(&name))
                {
                    repo.adopt(record, as_of).await;
                }
            }
            Notice::Added { key, tags } => {
                let (Some((name, is_stock)), id) = (parse_key(&key), RepoId::of(&key)) else { return Ok(()) };
                let mut _loading = None;
                if is_stock {
                    self.stock.shelf(&name);
                    _loading = Some(self.stock.loading.write().await);
                }
                for (tag, digest) in
                    tags.iter().filter_map(|(tag, digest)| Some((tag.parse::<Tag>().ok()?, digest)))
                {
                    if self.memory.tag(id, &tag).is_some_and(|known| known.held.manifest.digest != *digest) {
                        self.memory.forget(id, Some(&tag), &[]);
                    }
                    self.pins.note_move(&name, &tag);
                }
            }
            Notice::Removed { key, tags, digests } => {
                let removed = Removed { tags: tags.iter().flat_map(|tag| tag.parse()).collect(), digests };
                let _changing = self.stock.changing.lock().await;
                self.follow_removal(&key, &removed).await?;
            }
            Notice::Pins { image } => self.load_pins(Some(&image)).await?,
            Notice::Everything => {
                self.memory.clear();
                for repo in self.repos.all_in_use() {
                    let record = self.catalog.repository(&repo.key).await?;
                    let is_private = record.visibility == Visibility::Private;
                    repo.adopt(record, if is_private { Moment::now() } else { Moment::LONG_AGO }).await;
                }
                tokio::try_join!(self.load_pins(None), self.load_stock())?;
            }
        }
        Ok(())
    }
}
