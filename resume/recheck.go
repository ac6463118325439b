package resume

import (
	"hash/maphash"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// A recheck stands in for an ETag that is not yet as strong as it claims. nginx
// makes its tags from the size and the second of the last change, so a file that
// was served in that same second can change again and keep its tag. For such a
// response, what the reader already has is fetched again once the second is over,
// and compared. From then on the tag is good.
type recheck struct {
	settled time.Time // when the second is surely over
	start   int64     // of what the reader has

	sum  maphash.Hash
	want uint64
	left int64 // bytes still to compare; 0 until the first cut
}

// recheckFor returns nil if resp's ETag can be trusted as it is.
func recheckFor(resp *http.Response, start int64) *recheck {
	modified, err := http.ParseTime(resp.Header.Get("Last-Modified"))
	if err != nil || !strings.HasPrefix(etagOf(resp), `"`+strconv.FormatInt(modified.Unix(), 16)+"-") {
		return nil
	}
	if served, err := http.ParseTime(resp.Header.Get("Date")); err != nil || served.After(modified) {
		return nil
	}
	return &recheck{settled: time.Now().Add(time.Second), start: start}
}

// rewind starts the comparison at the first cut, and returns how long to wait
// before asking for rest. r may be nil.
func (r *recheck) rewind(rest *remainder) time.Duration {
	if r == nil {
		return 0
	}
	if r.left == 0 {
		r.want, r.left, rest.start = r.sum.Sum64(), rest.start-r.start, r.start
		r.sum.Reset()
	}
	return time.Until(r.settled)
}

// limit shortens p so that a read does not run past the bytes to compare.
func (r *recheck) limit(p []byte) []byte {
	if r == nil || r.left == 0 {
		return p
	}
	return p[:min(int64(len(p)), r.left)]
}

// sift takes in bytes from the server, and returns how many are new to the reader.
func (b *body) sift(data []byte) (fresh int, changed bool) {
	r := b.recheck
	if r == nil {
		return len(data), false
	}
	_, _ = r.sum.Write(data)
	if r.left == 0 {
		return len(data), false
	}
	if r.left -= int64(len(data)); r.left > 0 {
		return 0, false
	}
	b.recheck = nil
	return 0, r.sum.Sum64() != r.want
}
