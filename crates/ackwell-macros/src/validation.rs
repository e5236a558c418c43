//! Runs Ackwell's validation functions at compile time, so that each rule exists once.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote_spanned};

/// Returns an item that fails to compile at `span` if `ackwell::__private::<rule>` rejects `value`.
pub(crate) fn expand_check(rule: &str, value: impl ToTokens, span: Span) -> TokenStream {
    let rule = Ident::new(rule, span);
    quote_spanned! {span=>
        const _: () = if let ::core::option::Option::Some(violation) = ::ackwell::__private::#rule(#value) {
            ::core::panic!("{}", violation)
        };
    }
}
