// Renews the session when the server says that it is due.

export const OWN_PAGE = { "towpath-page": "1" };
const UNANSWERED_SINCE = "towpath-renewing-since";
// Less than the time for which a server answers a renewal again.
const ANSWER_MS = 15000;
const PAUSE_MS = 300;

export async function fetchSignedIn(address, options) {
  const response = await fetch(address, options);
  if (!response.headers.has("towpath-renew")) return response;
  const renewal = await renew();
  return isSettled(renewal) ? fetch(address, options) : renewal;
}

export async function renewIfAsked() {
  const refusal = document.querySelector("#renewing .refusal");
  if (!refusal) return;
  try {
    const renewal = await renew();
    if (isSettled(renewal)) location.reload();
    else refusal.textContent = (await renewal.json()).message;
  } catch {
    refusal.textContent = "The server does not answer. Reload the page to try again.";
  }
}

const isSettled = (renewal) => renewal.ok || renewal.status === 401;

// A provider may take a refresh token only once. So tabs take turns, and none gives up on the answer.
function renew() {
  return navigator.locks.request("towpath-renew", async () => {
    await outlastAbandonedRenewal();
    localStorage.setItem(UNANSWERED_SINCE, Date.now());
    const renewal = await fetch("/sign-in/renewal", { method: "POST", headers: OWN_PAGE, keepalive: true });
    localStorage.removeItem(UNANSWERED_SINCE);
    return renewal;
  });
}

// A page that is left gives up its turn at once, but the answer to it still sets the cookie.
async function outlastAbandonedRenewal() {
  const since = Number(localStorage.getItem(UNANSWERED_SINCE));
  while (Math.abs(Date.now() - since) < ANSWER_MS) {
    if (!(await fetch(location.href)).headers.has("towpath-renew")) return;
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  }
}
