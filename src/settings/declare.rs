//! Declaring options. One line gives a field its name, type, default and help:
//!
//! ```text
//! report_interval: Duration = "30", "Seconds between reports to the server.", at_least(1);
//! ```
//!
//! The default is text, read as a file's would be. The calls after the help are methods of [`Spec`](super::spec::Spec).

/// Declares a struct of options.
macro_rules! options {
    ($(#[$meta:meta])* $name:ident {
        $($field:ident: $type:ty = $default:literal, $help:literal $(, $method:ident($($argument:expr),*))*;)*
    }) => {
        $(#[$meta])*
        #[derive(Debug, Clone)]
        pub(crate) struct $name {
            $(#[doc = $help] pub $field: $type,)*
        }

        impl $name {
            pub(super) fn specs(
                section: &'static str,
                roles: $crate::settings::role::Roles,
            ) -> Vec<$crate::settings::spec::Spec> {
                vec![$(
                    $crate::settings::spec::Spec {
                        names: vec![(section, stringify!($field))],
                        default: $default,
                        help: $help,
                        roles,
                        secret: <$type as $crate::settings::value::Value>::SECRET,
                        bounds: None,
                        reloadable: false,
                        repeatable: false,
                    }$(.$method($($argument),*))*
                ),*]
            }

            /// Takes the reader's next options, which come in the order of `specs`.
            pub(super) fn read(reader: &mut $crate::settings::reader::Reader) -> Self {
                Self { $($field: reader.next_option(),)* }
            }
        }
    };
}
pub(super) use options;

/// Declares `Settings`, giving each table its section and the roles that read it.
macro_rules! settings {
    ($($field:ident: $type:ident in $section:literal for $roles:ident;)*) => {
        /// Every option, with the value in effect.
        #[derive(Debug, Clone)]
        pub struct Settings {
            $(pub(crate) $field: $type,)*
            pub(crate) program: Program,
            /// `rabbit` under the query of the notifications' own `transport_url`, if they use one.
            pub(super) notification_rabbit: Option<Rabbit>,
            /// Where each value came from, and what was ignored.
            pub(crate) report: Report,
        }

        impl Settings {
            pub(super) fn specs() -> Vec<$crate::settings::spec::Spec> {
                [$($type::specs($section, $roles)),*].concat()
            }

            pub(super) fn read(program: Program, mut reader: $crate::settings::reader::Reader) -> Self {
                Self { $($field: $type::read(&mut reader),)* program, notification_rabbit: None, report: reader.finish() }
            }
        }
    };
}
pub(super) use settings;
