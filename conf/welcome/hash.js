const text = document.getElementById("text");
const digest = document.getElementById("digest");

async function fetchDigestText(body) {
  const response = await fetch("/hash", { method: "POST", body });
  if (!response.ok) return `/hash returned ${response.status}`;
  return `sha256 ${(await response.json()).sha256}`;
}

async function updateDigest() {
  const typed = text.value;
  const digestText = await fetchDigestText(typed).catch(() => "/hash did not respond");
  if (typed === text.value) digest.textContent = digestText; // responses can arrive out of order
}

document.getElementById("origin").textContent = location.origin;
text.addEventListener("input", updateDigest);
updateDigest();
