//! Access to what has no collection of its own and belongs to a resource, such as a floating IP's port forwardings.

use std::fmt::Display;

use super::{Body, Object, Resource, resource};
use crate::{
    api::{Request, Result, no_such_path},
    server::framework::{Context, policy::PolicyTarget},
};

/// For a path `PARENTS/ID/PARTS[/ID]`: the locked parent, if the caller passes `rule`. `stored` gives a part's view.
pub(crate) fn fetch_parent_to_change<R: Resource>(
    cx: &Context,
    request: &Request,
    rule: &str,
    body: Option<&Body>,
    stored: impl FnOnce(&R, &str) -> Result<Object>,
) -> Result<R> {
    fetch_to_change_part(cx, &request.params[0], rule, |parent| {
        let stored = request.params.get(1).map(|id| stored(parent, id)).transpose()?;
        Ok(overlaid(stored, body))
    })
}

/// The same for any path. `part` gives the attributes that a policy file's rule may read.
pub(crate) fn fetch_to_change_part<R: Resource>(
    cx: &Context,
    id: impl Display,
    rule: &str,
    part: impl FnOnce(&R) -> Result<Object>,
) -> Result<R> {
    let parent: R = resource::fetch_to_judge(cx, id, rule)?;
    let is_overridden = cx.is_overridden(rule);
    let target = if is_overridden { target_below(cx, &parent, part(&parent)?)? } else { parent.policy_target(cx)? };
    cx.enforce(rule, &target).or_else(|refusal| resource::refuse(cx, &parent, refusal))?;
    Ok(parent)
}

/// The attributes of a part as a request would leave them.
pub(crate) fn overlaid(stored: Option<Object>, body: Option<&Body>) -> Object {
    let mut attributes = stored.unwrap_or_default();
    if let Some(body) = body {
        body.lay_over(&mut attributes);
    }
    attributes
}

/// The views that `rule` lets the caller see, of a parent that the caller can see.
pub(crate) fn visible_parts<R: Resource>(
    cx: &Context,
    rule: &str,
    parent: &R,
    views: Vec<Object>,
) -> Result<Vec<Object>> {
    passing(cx, rule, views, |view| target_below(cx, parent, view))
}

/// Like [`visible_parts`], for one.
pub(crate) fn visible_part<R: Resource>(cx: &Context, rule: &str, parent: &R, view: Object) -> Result<Object> {
    visible_parts(cx, rule, parent, vec![view])?.pop().ok_or_else(no_such_path)
}

/// Like [`visible_parts`], for what belongs to nothing, such as availability zones.
pub(crate) fn visible_views(cx: &Context, rule: &str, views: Vec<Object>) -> Result<Vec<Object>> {
    passing(cx, rule, views, |view| {
        Ok(PolicyTarget::project(view.get("project_id").and_then(|id| id.as_str()).unwrap_or_default()).with(view))
    })
}

/// These rules withhold nothing unless policy files override them.
fn passing(
    cx: &Context,
    rule: &str,
    views: Vec<Object>,
    target: impl Fn(Object) -> Result<PolicyTarget>,
) -> Result<Vec<Object>> {
    if !cx.is_overridden(rule) {
        return Ok(views);
    }
    let mut passed = Vec::new();
    for view in views {
        if cx.allows(rule, &target(view.clone())?)? {
            passed.push(view);
        }
    }
    Ok(passed)
}

fn target_below<R: Resource>(cx: &Context, parent: &R, mut attributes: Object) -> Result<PolicyTarget> {
    attributes.insert(format!("ext_parent_{}_id", R::KIND), parent.id().into());
    let target = parent.policy_target(cx)?;
    let owner = target.owner.clone();
    Ok(target.over(owner).with(attributes))
}
