package cache

import (
	"crypto/sha256"
	"encoding/binary"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/keel/keel/internal/credential"
	"github.com/keel/keel/internal/table"
)

type (
	digest [sha256.Size]byte
	origin = table.Key
)

// A key is where an entry is kept. It is made of digests, so that it has one size
// and holds no secret.
//
// A request's first key takes no account of Vary. If the entry there was chosen
// by other header values, its Vary gives a second key. So a URL that is always
// asked for in the same way takes one lookup.
type key struct {
	resource digest
	caller   credential.Print
	variant  digest
}

func (t *transport) firstKey(req *http.Request) key {
	k := key{resourceOf(req.URL), credential.Of(req, t.policy.CredentialHeaders), t.partition}
	if req.Host != "" && req.Host != req.URL.Host {
		k = k.narrowed(sha256.Sum256([]byte(strings.ToLower(req.Host))))
	}
	return k
}

func (k key) narrowed(by digest) key {
	var text [2 * sha256.Size]byte
	copy(text[copy(text[:], k.variant[:]):], by[:])
	k.variant = sha256.Sum256(text[:])
	return k
}

// partitionOf digests a list of credential headers. An entry that was stored
// while a header did not count as a credential must not be found once it does.
func partitionOf(policy string, names []string) digest {
	sorted := strings.Fields(strings.ToLower(strings.Join(names, " ")))
	slices.Sort(sorted)
	text := strings.Join(slices.Compact(sorted), " ")
	if policy != "" {
		text += "\n" + policy
	}
	return sha256.Sum256([]byte(text))
}

func resourceOf(u *url.URL) digest { return sha256.Sum256(appendURL(make([]byte, 0, 256), u)) }

// appendURL appends what names u's resource: not its userinfo or fragment.
func appendURL(text []byte, u *url.URL) []byte {
	host, port, _ := table.Origin(u).HostPort()
	text = binary.BigEndian.AppendUint16(appendText(appendText(text, u.Scheme), host), port)
	path := u.Opaque
	if path == "" {
		path = u.EscapedPath()
	}
	if path == "" {
		path = "/"
	}
	return appendText(appendText(text, path), u.RawQuery)
}

func appendText(text []byte, s string) []byte {
	return append(binary.AppendUvarint(text, uint64(len(s))), s...)
}

// selectionOf digests the values that header has for names, without the
// differences that cannot matter to a server.
func selectionOf(header http.Header, names []string) digest {
	if len(names) == 0 {
		return digest{}
	}
	text := make([]byte, 0, 256)
	for _, name := range names {
		text = appendText(text, name)
		lines := linesOf(header, name)
		if len(lines) > 0 {
			text = append(text, '=') // an empty header is not an absent one
		}
		for item := range listItems(lines) {
			if name == "Accept-Language" || name == "Accept-Encoding" {
				item = strings.ToLower(item)
			}
			text = appendText(append(text, ','), item)
		}
		text = append(text, ';')
	}
	return sha256.Sum256(text)
}

// linesOf returns a request header in all its spellings, in the order of HTTP/1.1.
func linesOf(header http.Header, name string) (lines []string) {
	spellings := make([]string, 0, 2)
	for spelling := range header {
		if len(spelling) == len(name) && strings.EqualFold(spelling, name) {
			spellings = append(spellings, spelling)
		}
	}
	slices.Sort(spellings)
	for _, spelling := range spellings {
		lines = joined(lines, header[spelling])
	}
	return lines
}
