use std::collections::BTreeMap;
use std::fmt;

use ackwell_store::format::EntryId;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};

use crate::Result;

/// Items, each with its sort key.
pub(in crate::admin) type Page<T> = Vec<(EntryId, T)>;

/// The items of one Redis key in sorted order, each with its sort key. It ends after an error.
pub(in crate::admin) type Source<T> = BoxStream<'static, Result<(EntryId, T)>>;

/// Items from every partition and lane, merged into one order. It buffers a small page of each.
pub struct Listing<T> {
    sources: Vec<Source<T>>,
    /// The next item of each source, by sort key and source index.
    heads: BTreeMap<(EntryId, usize), T>,
    /// The indexes of the sources that have no item in `heads` and have not ended.
    sources_to_poll: Vec<usize>,
}

impl<T> Listing<T> {
    pub(in crate::admin) fn new(sources: Vec<Source<T>>) -> Self {
        Self { sources_to_poll: (0..sources.len()).collect(), sources, heads: BTreeMap::new() }
    }

    /// Returns the next item, or `None` at the end. After an error the listing is incomplete.
    pub async fn next(&mut self) -> Result<Option<T>> {
        while let Some(&index) = self.sources_to_poll.last() {
            if let Some((sort_key, item)) = self.sources[index].try_next().await? {
                self.heads.insert((sort_key, index), item);
            }
            self.sources_to_poll.pop();
        }
        let Some(((_, index), item)) = self.heads.pop_first() else { return Ok(None) };
        self.sources_to_poll.push(index);
        Ok(Some(item))
    }
}

impl<T: Send + 'static> Listing<T> {
    /// Returns the remaining items as a [`Stream`], which ends after its first error.
    ///
    /// ```no_run
    /// use futures::{StreamExt, TryStreamExt};
    ///
    /// # async fn run(inspector: ackwell::inspect::Inspector) -> ackwell::Result<()> {
    /// let pending = inspector.pending("orders", Some("billing")).await?;
    /// let oldest: Vec<_> = pending.into_stream().take(10).try_collect().await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn into_stream(self) -> impl Stream<Item = Result<T>> + Send + Unpin {
        let items = stream::try_unfold(self, |mut listing| async move {
            Ok(listing.next().await?.map(|item| (item, listing)))
        });
        items.fuse().boxed()
    }
}

impl<T> fmt::Debug for Listing<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listing").finish_non_exhaustive()
    }
}

/// Reads one Redis key a page at a time.
pub(in crate::admin) trait PageReader: Sized + Send + 'static {
    type Item: Send + 'static;

    /// Returns `None` at the end.
    fn read_page(&mut self) -> impl Future<Output = Result<Option<Page<Self::Item>>>> + Send;

    fn into_source(self) -> Source<Self::Item> {
        let pages = stream::try_unfold(self, |mut reader| async move {
            let page = reader.read_page().await?;
            Result::<_>::Ok(page.map(|page| (stream::iter(page.into_iter().map(Ok)), reader)))
        });
        pages.try_flatten().fuse().boxed()
    }
}
