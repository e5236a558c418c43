//! Parses `#[attribute(marker, ..)]` on the fields of a struct.

use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::{Attribute, Data, DeriveInput, Error, Field, Ident, Member, Meta, Result, Token, Type};

use crate::attribute::{Grammar, build_unknown_name_error};

/// A marker such as `id`, and the field that it is on.
pub(crate) struct Marker {
    pub name: Ident,
    pub member: Member,
    pub ty: Type,
}

/// The struct field that an attribute is on, or `None` inside an enum or a union.
type AttributeTarget<'a> = Option<(Member, &'a Field)>;

impl<T> Grammar<T> {
    /// Parses the markers on the fields of `input`, and stops at the first error.
    pub fn parse_markers(&self, input: &DeriveInput) -> Result<Vec<Marker>> {
        let mut markers: Vec<Marker> = Vec::new();
        for (attribute, target) in collect_inner_attributes(input)
            .into_iter()
            .filter(|(attribute, _)| self.matches_attribute(attribute))
        {
            for ident in self.parse_idents(attribute, &input.ident)? {
                let Some((member, field)) = target.clone() else {
                    let hint = format!("remove it, or wrap `{}` in a struct", input.ident);
                    let message = format!("`{ident}` marks a field of a struct: {hint}");
                    return Err(Error::new_spanned(ident, message));
                };
                if markers.iter().any(|earlier| earlier.name == ident) {
                    let message = format!("`{ident}` is given twice: keep it on one field");
                    return Err(Error::new_spanned(ident, message));
                }
                markers.push(Marker { name: ident, member, ty: field.ty.clone() });
            }
        }
        Ok(markers)
    }

    fn parse_idents(&self, attribute: &Attribute, owner: &Ident) -> Result<Vec<Ident>> {
        let name = self.name;
        let misplaced = || {
            let message =
                format!("`#[{name}(..)]` describes the whole type: move it above `{owner}`");
            Error::new_spanned(&attribute.meta, message)
        };
        let example = self.markers.first().ok_or_else(misplaced)?;
        let expected = format!("expected a marker, as in `#[{name}({example})]`");
        let list = match &attribute.meta {
            Meta::List(list) if !list.tokens.is_empty() => list,
            meta => return Err(Error::new_spanned(meta, expected)),
        };
        list.parse_args_with(|tokens: ParseStream| {
            let mut idents = Vec::new();
            while !tokens.is_empty() {
                let ident = tokens
                    .call(Ident::parse_any)
                    .map_err(|error| Error::new(error.span(), &expected))?;
                if self.keys.iter().any(|key| ident == key.name) {
                    return Err(misplaced());
                }
                if !self.is_marker(&ident) {
                    return Err(build_unknown_name_error("marker", &ident, self.markers));
                }
                if !tokens.is_empty() && tokens.parse::<Token![,]>().is_err() {
                    let hint = "it takes no value";
                    return Err(tokens.error(format!("expected a comma after `{ident}`: {hint}")));
                }
                idents.push(ident);
            }
            Ok(idents)
        })
    }
}

/// Returns every attribute on a field or a variant.
fn collect_inner_attributes(input: &DeriveInput) -> Vec<(&Attribute, AttributeTarget<'_>)> {
    let attributes: Vec<_> = match &input.data {
        Data::Struct(data) => {
            return (data.fields.members().zip(&data.fields))
                .flat_map(|(member, field)| {
                    field
                        .attrs
                        .iter()
                        .map(move |attribute| (attribute, Some((member.clone(), field))))
                })
                .collect();
        }
        Data::Enum(data) => (data.variants.iter())
            .flat_map(|variant| {
                variant.attrs.iter().chain(variant.fields.iter().flat_map(|field| &field.attrs))
            })
            .collect(),
        Data::Union(data) => data.fields.named.iter().flat_map(|field| &field.attrs).collect(),
    };
    attributes.into_iter().map(|attribute| (attribute, None)).collect()
}
