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

// Of digests req's userinfo, every header that IsHeader or that names a user or
// an account, and the extra headers named. Requests with the same Print may see
// each other's responses.
func Of(req *http.Request, extra []string) Print {
	return digest(req, "", func(name, value string) (string, bool) { return value, identifies(name, extra) })
}

// Added reports whether sent, which lower layers made from asked, carries anything
// that Of digests and that asked did not carry. Taking some away does not count.
func Added(asked, sent *http.Request, extra []string) bool {
	for name, values := range sent.Header {
		if len(values) > 0 && !slices.Equal(values, asked.Header[name]) && identifies(name, extra) {
			return true
		}
	}
	user := userinfo(sent)
	return user != "" && user != userinfo(asked)
}

func identifies(name string, extra []string) bool {
	return kindOf(name) != ordinary || slices.ContainsFunc(extra, func(e string) bool { return strings.EqualFold(e, name) })
}

func userinfo(req *http.Request) string {
	if req.URL == nil {
		return ""
	}
	return req.URL.User.String()
}

// Tenant digests what a server would count req's quota by. Unlike Of, it leaves
// out what changes from call to call, and looks for API keys in the query.
func Tenant(req *http.Request) Print {
	var keys strings.Builder
	if req.URL != nil {
		for pair := range strings.SplitSeq(req.URL.RawQuery, "&") {
			switch name, _, _ := strings.Cut(pair, "="); strings.ToLower(name) {
			case "key", "apikey", "api_key", "api-key", "token", "access_token":
				keys.WriteString(pair + "&")
			}
		}
	}
	return digest(req, keys.String(), func(name, value string) (string, bool) {
		if strings.HasPrefix(value, "AWS4-") { // "AWS4-HMAC-SHA256 Credential=KEY/date/..., Signature=..."
			value, _, _ = strings.Cut(value, "/")
		}
		return value, kindOf(name) == secret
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
	if user := userinfo(req); user != "" {
		fields = append(fields, field{":userinfo", user})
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
