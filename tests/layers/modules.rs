//! Reads the sources, and works out which file imports which.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use proc_macro2::{TokenStream, TokenTree};
use syn::{
    Item, UseTree, Visibility,
    visit::{self, Visit},
};

/// The segments of a path. Those of a module leave out `crate`.
type Segments = Vec<String>;

/// For each file, the files whose items it names. A file goes by its module's path, such as `server::registry`.
pub type Imports = BTreeMap<String, BTreeSet<String>>;

/// One file, with its inline modules.
#[derive(Default)]
struct Module {
    /// The names of its own items.
    defined: BTreeSet<String>,
    /// What each name from a `use` stands for.
    used: BTreeMap<String, Segments>,
    /// The modules of each `use ...::*`.
    globs: Vec<Segments>,
    /// Every path in its code and in its `use` items, except those that re-export a child's items.
    mentioned: Vec<Segments>,
    children: BTreeSet<String>,
    /// The names in its code that stand alone. One of them may be a child's item that it re-exports.
    lone: BTreeSet<String>,
    /// How many inline modules the visit is in.
    depth: usize,
}

/// Follows the `mod` items from a crate's root file.
pub fn imports(root: &Path) -> Imports {
    let mut modules = BTreeMap::new();
    read(root, root.parent().unwrap(), Vec::new(), &mut modules);
    let mut imports = Imports::new();
    for (name, module) in &modules {
        let is_own = |lone: &str| ["self", "super", "crate"].contains(&lone) || module.children.contains(lone);
        let lone = module.lone.iter().filter(|lone| !is_own(lone)).map(std::slice::from_ref);
        let paths = module.mentioned.iter().map(Vec::as_slice).chain(lone);
        let homes = paths.filter_map(|path| resolve(&modules, name, path, 0));
        // Naming a module imports nothing until one of its items is named.
        let items = homes.filter(|(home, is_item)| *is_item && home != name);
        imports.insert(name.join("::"), items.map(|(home, _)| home.join("::")).collect());
    }
    imports
}

fn read(file: &Path, folder: &Path, name: Segments, modules: &mut BTreeMap<Segments, Module>) {
    let syntax = syn::parse_file(&fs::read_to_string(file).unwrap())
        .unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    let mut module = Module::default();
    for item in &syntax.items {
        match item {
            Item::Mod(child) if child.content.is_none() => _ = module.children.insert(child.ident.to_string()),
            item => module.defined.extend(name_of(item)),
        }
    }
    module.visit_file(&syntax);
    for child in &module.children {
        let beside = folder.join(format!("{child}.rs"));
        let file = if beside.exists() { beside } else { folder.join(child).join("mod.rs") };
        read(&file, &folder.join(child), [&name[..], std::slice::from_ref(child)].concat(), modules);
    }
    modules.insert(name, module);
}

fn name_of(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Macro(item) => item.ident.as_ref()?,
        Item::Mod(item) => &item.ident,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        _ => return None,
    };
    Some(name.to_string())
}

/// The file that a path leads to, through any re-exports, and whether it names an item there. `None` if it leaves
/// the crate.
fn resolve(
    modules: &BTreeMap<Segments, Module>,
    from: &Segments,
    path: &[String],
    steps: usize,
) -> Option<(Segments, bool)> {
    assert!(steps < 50, "cannot follow {} in {}", path.join("::"), from.join("::"));
    let follow = |from: &Segments, path: &[String]| resolve(modules, from, path, steps + 1);
    let Some((first, rest)) = path.split_first() else { return Some((from.clone(), false)) };
    let module = &modules[from];
    // A function and a module may have the same name. Only the module can be followed by more.
    let alias = module.used.get(first).filter(|target| target[0] != *first || module.children.contains(first));
    match first.as_str() {
        "crate" => follow(&Vec::new(), rest),
        "*" => Some((from.clone(), true)),
        "self" => follow(from, rest),
        "super" => follow(&from[..from.len() - 1].to_vec(), rest),
        _ if module.children.contains(first) && (!rest.is_empty() || alias.is_none_or(|target| target.len() == 1)) => {
            follow(&[&from[..], &path[..1]].concat(), rest)
        }
        _ if module.defined.contains(first) && (rest.is_empty() || alias.is_none_or(|target| target.len() == 1)) => {
            Some((from.clone(), true))
        }
        _ => match alias {
            Some(target) => follow(from, &[target, rest].concat()),
            None => {
                // Only `use child::*` is followed, and only to the child's own items.
                let child_of = |glob: &Segments| [&from[..], glob].concat();
                let mut children = module.globs.iter().map(child_of);
                let home =
                    children.find(|child| modules.get(child).is_some_and(|child| child.defined.contains(first)))?;
                Some((home, true))
            }
        },
    }
}

impl Module {
    fn mention(&mut self, path: &[String]) {
        // Inside an inline module, `super` first leads back to this file.
        let own = path.iter().take(self.depth).take_while(|segment| *segment == "super").count();
        self.mentioned.push(path[own..].to_vec());
    }

    fn note_use(&mut self, tree: &UseTree, mut path: Segments, is_public: bool) {
        let name = match tree {
            UseTree::Path(step) => {
                if step.ident != "self" {
                    path.push(step.ident.to_string());
                }
                return self.note_use(&step.tree, path, is_public);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.note_use(tree, path.clone(), is_public);
                }
                return;
            }
            UseTree::Glob(_) => {
                // Any of its items may be meant.
                if !is_public {
                    self.mention(&[&path[..], &["*".to_owned()]].concat());
                }
                return self.globs.push(path);
            }
            UseTree::Name(last) if last.ident == "self" => path[path.len() - 1].clone(),
            UseTree::Name(last) => {
                path.push(last.ident.to_string());
                last.ident.to_string()
            }
            UseTree::Rename(last) => {
                path.push(last.ident.to_string());
                last.rename.to_string()
            }
        };
        if !(is_public && self.children.contains(&path[0])) {
            self.mention(&path);
        }
        let own = path.iter().take(self.depth).take_while(|segment| *segment == "super").count();
        self.used.entry(name).or_insert_with(|| path[own..].to_vec());
    }

    /// A macro's arguments have no syntax, so any words that are joined by `::` count as a path.
    fn note_tokens(&mut self, tokens: TokenStream) {
        let mut path = Vec::new();
        let mut colons = 0;
        for token in tokens {
            match token {
                TokenTree::Punct(sign) if sign.as_char() == ':' => colons += 1,
                TokenTree::Ident(word) if colons == 2 => {
                    path.push(word.to_string());
                    colons = 0;
                }
                other => {
                    self.note_path(&std::mem::take(&mut path));
                    colons = 0;
                    match other {
                        TokenTree::Ident(word) => path.push(word.to_string()),
                        TokenTree::Group(group) => self.note_tokens(group.stream()),
                        _ => {}
                    }
                }
            }
        }
        self.note_path(&path);
    }

    fn note_path(&mut self, path: &[String]) {
        match path {
            [] => {}
            [name] => _ = self.lone.insert(name.clone()),
            _ => self.mention(path),
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        self.depth += 1;
        visit::visit_item_mod(self, item);
        self.depth -= 1;
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.note_use(&item.tree, Vec::new(), !matches!(item.vis, Visibility::Inherited));
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.note_path(&Vec::from_iter(path.segments.iter().map(|segment| segment.ident.to_string())));
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.note_tokens(call.tokens.clone());
        visit::visit_macro(self, call);
    }
}
