// An approval names the plan that its approver first saw. The page may update, but only they move the pin.

// The pages of a long diff hand it on in their address.
let pinned = new URLSearchParams(location.search).get("plan");

export const pinnedPlan = () => pinned;

export function guardBallot() {
  const plan = document.getElementById("plan");
  if (!plan) return;
  const notice = document.getElementById("plan-changed");
  const approve = plan.form.querySelector(".primary");
  // What could not be approved yet was not decided on, so preparing target by target is no change.
  if (!approve.disabled) pinned ??= plan.value;
  notice.hidden = approve.disabled || pinned === plan.value;
  if (notice.hidden) return;
  approve.disabled = true;
  notice.querySelector("button").onclick = () => {
    pinned = plan.value;
    notice.hidden = true;
    approve.disabled = "lost" in document.body.dataset;
    approve.focus();
  };
}
