use bytes::Bytes;
use fred::types::Resp3Frame as Frame;

/// A raw reply. fred's typed replies fail on deleted or malformed entries.
pub(crate) struct Reply(pub(super) Frame);

impl Reply {
    /// Returns the bytes of a string reply.
    pub fn into_bytes(self) -> Option<Bytes> {
        match self.0 {
            Frame::BlobString { data, .. } | Frame::SimpleString { data, .. } => Some(data),
            _ => None,
        }
    }

    /// Visits the names and values of a stream entry, and returns its id. It is faster than
    /// `into_items`, which moves every frame.
    pub fn entry_fields(&mut self, mut visit: impl FnMut(&[u8], Bytes)) -> Option<&[u8]> {
        let Frame::Array { data, .. } = &mut self.0 else { return None };
        let [Frame::BlobString { data: id, .. }, fields, ..] = &mut data[..] else { return None };
        let fields = match fields {
            Frame::Array { data, .. } => &mut data[..],
            Frame::Push { data, .. } => data.get_mut(1..)?,
            Frame::Null => &mut [],
            _ => return None,
        };
        for pair in fields.as_chunks_mut().0 {
            let [Frame::BlobString { data: name, .. }, Frame::BlobString { data, .. }] = pair
            else {
                return None;
            };
            visit(name, std::mem::take(data));
        }
        Some(id)
    }

    /// Returns the items of an array, or none for nil.
    pub fn into_items(self) -> Option<impl ExactSizeIterator<Item = Reply>> {
        let (items, skip_count) = match self.0 {
            Frame::Array { data, .. } => (data, 0),
            // fred parses any array that resembles a pub/sub message as one, and prepends a marker.
            Frame::Push { data, .. } => (data, 1),
            Frame::Null => (Vec::new(), 0),
            _ => return None,
        };
        Some(items.into_iter().skip(skip_count).map(Reply))
    }
}

/// A value that can be parsed from a reply.
pub(crate) trait FromReply: Sized {
    /// Returns `None` for a reply of another shape.
    fn from_reply(reply: Reply) -> Option<Self>;
}

impl FromReply for Reply {
    fn from_reply(reply: Reply) -> Option<Self> {
        Some(reply)
    }
}

impl FromReply for () {
    fn from_reply(_: Reply) -> Option<Self> {
        Some(())
    }
}

impl FromReply for u64 {
    fn from_reply(reply: Reply) -> Option<Self> {
        match reply.0 {
            Frame::Number { data, .. } => data.try_into().ok(),
            _ => String::from_reply(reply)?.parse().ok(),
        }
    }
}

/// Lua's `true` arrives as 1, and its `false` as nil.
impl FromReply for bool {
    fn from_reply(reply: Reply) -> Option<Self> {
        Some(Option::<u64>::from_reply(reply)?.is_some_and(|number| number != 0))
    }
}

impl FromReply for Bytes {
    fn from_reply(reply: Reply) -> Option<Self> {
        reply.into_bytes()
    }
}

impl FromReply for String {
    fn from_reply(reply: Reply) -> Option<Self> {
        Some(String::from_utf8_lossy(&reply.into_bytes()?).into_owned())
    }
}

impl<T: FromReply> FromReply for Option<T> {
    fn from_reply(reply: Reply) -> Option<Self> {
        match reply.0 {
            Frame::Null => Some(None),
            _ => T::from_reply(reply).map(Some),
        }
    }
}

impl<T: FromReply> FromReply for Vec<T> {
    fn from_reply(reply: Reply) -> Option<Self> {
        let items = reply.into_items()?;
        let mut values = Vec::with_capacity(items.len());
        for item in items {
            values.push(T::from_reply(item)?);
        }
        Some(values)
    }
}

/// A tuple parses the first items of an array.
macro_rules! tuple_from_reply {
    ($($item:ident)+) => {
        impl<$($item: FromReply),+> FromReply for ($($item,)+) {
            fn from_reply(reply: Reply) -> Option<Self> {
                let mut items = reply.into_items()?;
                Some(($($item::from_reply(items.next()?)?,)+))
            }
        }
    };
}

tuple_from_reply!(A);
tuple_from_reply!(A B);
tuple_from_reply!(A B C);
tuple_from_reply!(A B C D);
