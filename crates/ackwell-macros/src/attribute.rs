//! Parses `#[attribute(key = value, ..)]` against a table of keys.

use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::{Attribute, DeriveInput, Error, Ident, Meta, Result, Token};

use crate::marker::Marker;
use crate::value::Value;

/// The keys and markers that one derive's attribute accepts. `T` collects the values.
pub(crate) struct Grammar<T: 'static> {
    pub name: &'static str,
    pub keys: &'static [Key<T>],
    /// The markers that it accepts on a field.
    pub markers: &'static [&'static str],
}

pub(crate) struct Key<T> {
    pub name: &'static str,
    /// A valid value in source form, for error messages. It is empty for a flag.
    pub example: &'static str,
    pub cardinality: Cardinality,
    pub parse: fn(&mut T, &Value) -> Result<()>,
}

/// How often a key may appear.
#[derive(Clone, Copy)]
pub(crate) enum Cardinality {
    One,
    AtMostOne,
    /// Unless the key with this name is given.
    AtLeastOneUnless(&'static str),
    Any,
}

impl<T> Key<T> {
    fn is_required(&self, seen: &[&str]) -> bool {
        match self.cardinality {
            Cardinality::One => true,
            Cardinality::AtLeastOneUnless(other) => !seen.contains(&other),
            Cardinality::AtMostOne | Cardinality::Any => false,
        }
    }

    fn is_repeatable(&self) -> bool {
        matches!(self.cardinality, Cardinality::AtLeastOneUnless(_) | Cardinality::Any)
    }

    fn format_usage(&self) -> String {
        format!("{} = {}", self.name, self.example)
    }
}

impl<T> Grammar<T> {
    /// Parses every instance of the attribute on `input`, and stops at the first error.
    pub fn parse(&self, input: &DeriveInput) -> Result<(T, Vec<Marker>)>
    where
        T: Default,
    {
        let markers = self.parse_markers(input)?;
        let (mut values, mut seen) = (T::default(), Vec::new());
        let attributes: Vec<_> =
            input.attrs.iter().filter(|attribute| self.matches_attribute(attribute)).collect();
        let Some(first) = attributes.first() else {
            let message =
                format!("`{}` needs an attribute such as {}", input.ident, self.format_usage());
            return Err(Error::new_spanned(&input.ident, message));
        };
        for attribute in &attributes {
            let Meta::List(list) = &attribute.meta else {
                let message =
                    format!("expected keys in parentheses, as in {}", self.format_usage());
                return Err(Error::new_spanned(&attribute.meta, message));
            };
            list.parse_args_with(|tokens: ParseStream| {
                while !tokens.is_empty() {
                    self.parse_pair(tokens, &mut seen, &mut values)?;
                }
                Ok(())
            })?;
        }
        match self.keys.iter().find(|key| key.is_required(&seen) && !seen.contains(&key.name)) {
            None => Ok((values, markers)),
            Some(key) => {
                let message =
                    format!("`{}` is required: add one, as in `{}`", key.name, key.format_usage());
                Err(Error::new_spanned(&first.meta, message))
            }
        }
    }

    fn parse_pair(&self, tokens: ParseStream, seen: &mut Vec<&str>, values: &mut T) -> Result<()> {
        let ident = tokens.call(Ident::parse_any).map_err(|error| {
            Error::new(error.span(), format!("expected a key, as in {}", self.format_usage()))
        })?;
        let key = self
            .keys
            .iter()
            .find(|key| ident == key.name)
            .ok_or_else(|| self.build_unknown_key_error(&ident))?;
        if seen.contains(&key.name) && !key.is_repeatable() {
            return Err(Error::new_spanned(
                &ident,
                format!("`{ident}` is given twice: remove one"),
            ));
        }
        seen.push(key.name);
        if key.example.is_empty() {
            if tokens.peek(Token![=]) {
                return Err(Error::new_spanned(
                    &ident,
                    format!("`{ident}` takes no value: write it alone"),
                ));
            }
        } else if tokens.parse::<Token![=]>().is_err()
            || tokens.is_empty()
            || tokens.peek(Token![,])
        {
            let message =
                format!("`{ident}` needs `=` and a value, as in `{}`", key.format_usage());
            return Err(Error::new_spanned(ident, message));
        }
        (key.parse)(
            values,
            &Value { tokens, key: key.name, key_span: ident.span(), usage: key.format_usage() },
        )?;
        if !tokens.is_empty() && tokens.parse::<Token![,]>().is_err() {
            return Err(tokens.error(format!("expected a comma after the value of `{ident}`")));
        }
        Ok(())
    }

    fn build_unknown_key_error(&self, ident: &Ident) -> Error {
        if self.is_marker(ident) {
            let hint = format!("write `#[{}({ident})]` above that field", self.name);
            return Error::new_spanned(ident, format!("`{ident}` marks a field: {hint}"));
        }
        let names: Vec<_> = self.keys.iter().map(|key| key.name).collect();
        build_unknown_name_error("key", ident, &names)
    }

    pub fn is_marker(&self, ident: &Ident) -> bool {
        self.markers.iter().any(|marker| ident == marker)
    }

    pub fn matches_attribute(&self, attribute: &Attribute) -> bool {
        attribute.path().is_ident(self.name)
    }

    /// Returns the shortest valid attribute.
    fn format_usage(&self) -> String {
        let keys: Vec<_> =
            self.keys.iter().filter(|key| key.is_required(&[])).map(Key::format_usage).collect();
        format!("`#[{}({})]`", self.name, keys.join(", "))
    }
}

/// Returns an error that suggests the most similar of `names`, or else lists them all.
pub(crate) fn build_unknown_name_error(kind: &str, ident: &Ident, names: &[&str]) -> Error {
    let text = ident.to_string().to_lowercase();
    let nearest = names
        .iter()
        .map(|name| (strsim::normalized_damerau_levenshtein(&text, name), name))
        .filter(|(similarity, _)| *similarity >= 0.6)
        .max_by(|a, b| a.0.total_cmp(&b.0));
    let hint = if let Some((_, name)) = nearest {
        format!("did you mean `{name}`?")
    } else {
        format!("use one of `{}`", names.join("`, `"))
    };
    Error::new_spanned(ident, format!("unknown {kind} `{ident}`: {hint}"))
}
