// Package credential tells whose request a request is, without keeping a secret.
package credential

import (
	"crypto/sha256"
	"encoding/binary"
	"net/http"
	"slices"
	"strings"
)

// A Print is a digest of a request's credentials; zero if it has none.
type Print [sha256.Size]byte

// IsHeader reports whether a header carries a credential, by the look of its name.
func IsHeader(name string) bool {
	if containsFold(name, "idempotency") || containsFold(name, "websocket") {
		return false // these keys differ for each request, and name nobody
	}
	for _, word := range [...]string{
		"auth", "cookie", "key", "token", "secret", "session", "credential", "password", "signature", "jwt", "assertion",
	} {
		if containsFold(name, word) {
			return true
		}
	}
	return false
}

// containsFold reports whether s holds word, which is lower-case letters, in any case.
func containsFold(s, word string) bool {
	for ; len(s) >= len(word); s = s[1:] {
		if s[0]|0x20 == word[0] && strings.EqualFold(s[:len(word)], word) {
			return true
		}
	}
	return false
}

// Of digests req's userinfo, every header that IsHeader, and the extra headers
// named. Requests with the same Print may see each other's responses.
func Of(req *http.Request, extra []string) Print {
	return digest(req, "", func(name, value string) (string, bool) {
		return value, IsHeader(name) || slices.ContainsFunc(extra, func(e string) bool { return strings.EqualFold(e, name) })
	})
}

// Tenant digests what a server would count req's quota by. Unlike Of, it leaves
// out what changes from call to call, and looks for API keys in the query.
func Tenant(req *http.Request) Print {
	var keys string
	if req.URL != nil {
		for pair := range strings.SplitSeq(req.URL.RawQuery, "&") {
			switch name, _, _ := strings.Cut(pair, "="); strings.ToLower(name) {
			case "key", "apikey", "api_key", "api-key", "token", "access_token":
				keys += pair + "&"
			}
		}
	}
	return digest(req, keys, func(name, value string) (string, bool) {
		if strings.HasPrefix(value, "AWS4-") { // "AWS4-HMAC-SHA256 Credential=KEY/date/..., Signature=..."
			value, _, _ = strings.Cut(value, "/")
		}
		return value, IsHeader(name) && !containsFold(name, "signature")
	})
}

func digest(req *http.Request, more string, pick func(name, value string) (string, bool)) Print {
	type field struct{ name, value string }
	fields := make([]field, 0, 8)
	for name, values := range req.Header {
		for _, value := range values {
			if value, ok := pick(name, value); ok {
				fields = append(fields, field{name, value})
			}
		}
	}
	if req.URL != nil && req.URL.User != nil {
		fields = append(fields, field{":userinfo", req.URL.User.String()})
	}
	if more != "" {
		fields = append(fields, field{":query", more})
	}
	if len(fields) == 0 {
		return Print{}
	}

	slices.SortStableFunc(fields, func(a, b field) int { return strings.Compare(a.name, b.name) })
	text := make([]byte, 0, 512)
	for _, f := range fields {
		for _, s := range [...]string{f.name, f.value} {
			text = append(binary.AppendUvarint(text, uint64(len(s))), s...)
		}
	}
	return sha256.Sum256(text)
}
