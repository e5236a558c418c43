//! One short error for a message type that lacks serde's derives.
//!
//! By default, rustc reports each missing supertrait of `Message` in thirty lines and calls the
//! trait sealed. But of several errors at one span in one item, it drops those that another
//! implies. So the impl is made to need a trait that implies both, and that has our wording.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, WherePredicate, parse_quote_spanned};

/// Returns items to emit next to the impl, and a bound to add to it.
///
/// The bound always holds, so uses of the type add no errors. At worst it is ill-formed, which is
/// reported once, at the impl.
pub(crate) fn expand(input: &DeriveInput) -> (TokenStream, WherePredicate) {
    let (ident, serde) = (&input.ident, get_bounds());
    let mut message = format!("the message `{ident}` needs serde's `Serialize` and `Deserialize`");
    let mut label = "write `#[derive(Message, serde::Serialize, serde::Deserialize)]`";
    if let Data::Union(_) = input.data {
        message = "a union cannot be a message, because serde cannot derive for it".into();
        label = "use a struct or an enum";
    }
    let items = quote! {
        #[diagnostic::on_unimplemented(message = #message, label = #label)]
        pub trait __Serde: #serde {}
        pub struct __Checked<T: __Serde>(T);

        #[diagnostic::do_not_recommend]
        impl<T: #serde> __Serde for T {}

        // Never applies, but with only one impl to try, rustc would blame that impl's bounds.
        // The `for` keeps it from rejecting this one as trivially false.
        pub trait __Never {}
        #[diagnostic::do_not_recommend]
        impl<T: __Serde> __Serde for T where for<'a> (): __Never {}
    };
    (items, parse_quote_spanned!(ident.span()=> __Checked<#ident>: ::core::marker::Sized))
}

/// Returns the serde bounds of `Message`.
pub(crate) fn get_bounds() -> TokenStream {
    quote!(::serde::Serialize + ::serde::de::DeserializeOwned)
}
