const form = document.getElementById("chat");
const fields = form.elements;
let streams = new AbortController();

// The usage page shows the organisation whose key is in this cookie.
function rememberKey() {
  document.cookie = `api_key=${fields.key.value}; path=/; samesite=strict`;
}
addEventListener("pageshow", rememberKey);
fields.key.onchange = rememberKey;

fields.stop.onclick = () => {
  streams.abort();
  streams = new AbortController();
};

form.onsubmit = async (event) => {
  event.preventDefault();
  const answer = document.createElement("p");
  document.getElementById("answers").prepend(answer);
  try {
    const response = await fetch("/chat/", {
      method: "POST",
      headers: { Authorization: `Bearer ${fields.key.value}` },
      body: fields.prompt.value,
      signal: streams.signal,
    });
    if (!response.ok) {
      const problem = await response.json();
      answer.className = "refused";
      answer.append(`${response.status} ${problem["violated-policies"] ?? ""}: ${problem.detail}`);
      return;
    }
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let part; !(part = await reader.read()).done; ) answer.append(part.value);
  } catch (error) {
    answer.append(error.name === "AbortError" ? "(You hung up.)" : `(${error.message})`);
  }
};
