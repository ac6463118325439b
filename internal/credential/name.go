package credential

import "strings"

// A kind is what a header's name suggests that it carries. Of the words in a
// name, the one of the highest kind decides.
type kind uint8

const (
	ordinary  kind = iota
	user           // no secret, but says on whose behalf, as Stripe-Account does
	software       // User-Agent and its like
	secret         // proves who calls
	signature      // a secret that differs for each request
	nonce          // a key that differs for each request, and names nobody
)

type word struct {
	text string
	kind kind
}

// words are by first letter, so that one pass over a name finds them all. Every
// cache hit looks at every header's name.
var words = [...][]word{
	'a': {{"account", user}, {"assertion", secret}, {"auth", secret}},
	'b': {{"bearer", secret}, {"behalf", user}},
	'c': {{"client-cert", secret}, {"client-id", user}, {"cookie", secret}, {"credential", secret}, {"customer", user}},
	'h': {{"hmac", signature}},
	'i': {{"idempotency", nonce}, {"identity", user}, {"impersonat", user}},
	'j': {{"jwt", secret}},
	'k': {{"key", secret}},
	'o': {{"oidc", secret}, {"org-id", user}, {"organi", user}, {"orgid", user}},
	'p': {{"passphrase", secret}, {"passw", secret}, {"principal", user}, {"project", user}},
	's': {{"secret", secret}, {"session", secret}, {"signature", signature}, {"sudo", user}},
	't': {{"tenant", user}, {"ticket", secret}, {"token", secret}},
	'u': {{"user", user}, {"user-agent", software}},
	'w': {{"websocket", nonce}, {"workspace", user}},
}

// IsHeader reports whether a header carries a credential, by the look of its name.
func IsHeader(name string) bool { return kindOf(name) >= secret }

// kindOf never returns software or nonce, which are ordinary in the end.
func kindOf(name string) kind {
	const lowerCase = 0x20
	found := ordinary
	for ; len(name) > 1; name = name[1:] {
		if first := int(name[0] | lowerCase); first < len(words) {
			for _, w := range words[first] {
				if name[1]|lowerCase == w.text[1] && len(name) >= len(w.text) && strings.EqualFold(name[:len(w.text)], w.text) {
					found = max(found, w.kind)
				}
			}
		}
	}
	if found == software || found == nonce {
		return ordinary
	}
	return found
}
