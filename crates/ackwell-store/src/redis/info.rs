use std::collections::HashMap;
use std::str::FromStr;

use fred::types::Resp3Frame as Frame;

use super::{FromReply, Reply};

/// The fields of an INFO reply, or of one of Sentinel's flat arrays.
pub(super) struct Info(HashMap<String, String>);

impl Info {
    /// Parses pairs such as `a:1\r\nb:2` or `a=1,b=2`.
    pub fn parse(text: &str, pair_separator: char, value_separator: char) -> Self {
        let pairs = text.split(pair_separator);
        let pairs = pairs.filter_map(|pair| pair.trim().split_once(value_separator));
        Self(pairs.map(|(name, value)| (name.into(), value.into())).collect())
    }

    /// Returns the field `name`, or an empty string if it is absent.
    pub fn get_text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn get_number<T: FromStr>(&self, name: &str) -> Option<T> {
        self.get_text(name).parse().ok()
    }
}

impl FromReply for Info {
    fn from_reply(reply: Reply) -> Option<Self> {
        if matches!(reply.0, Frame::Array { .. }) {
            let mut items = Vec::<String>::from_reply(reply)?.into_iter();
            return Some(Self(std::iter::from_fn(|| items.next().zip(items.next())).collect()));
        }
        Some(Self::parse(&String::from_reply(reply)?, '\n', ':'))
    }
}
