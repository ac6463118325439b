package cache_test

import (
	"bytes"
	"compress/gzip"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestConditionsAndRangesOnAFreshEntry(t *testing.T) {
	const all, forwarded = "0123456789", "from the server"
	for _, c := range []struct {
		headers []string
		status  int
		body    string
	}{
		{[]string{`If-None-Match: "x", W/"a"`}, 304, ""},
		{[]string{`If-None-Match: *`}, 304, ""},
		{[]string{`If-None-Match: "x"`, "If-Modified-Since: " + date(0)}, 200, all},
		{[]string{"If-Modified-Since: " + date(-time.Hour)}, 304, ""},
		{[]string{"If-Modified-Since: " + date(-2*time.Hour)}, 200, all},
		{[]string{"If-Modified-Since: soon"}, 200, all},
		{[]string{"Range: bytes=2-4"}, 206, "234"},
		{[]string{"Range: bytes=8-"}, 206, "89"},
		{[]string{"Range: bytes=-3"}, 206, "789"},
		{[]string{"Range: bytes=7-99999999999999999999"}, 206, "789"},
		{[]string{"Range: bytes=2-4", `If-Range: "a"`}, 206, "234"},
		{[]string{"Range: bytes=2-4", `If-Range: "x"`}, 200, all},
		{[]string{"Range: bytes=10-"}, 416, forwarded},
		{[]string{"Range: bytes=0-1,4-5"}, 416, forwarded},
		{[]string{"Range: items=0-1"}, 416, forwarded},
	} {
		inBubble(t, func(t *testing.T, r *rig) {
			r.Script(ok(all, forAMinute, `ETag: "a"`, "Last-Modified: "+date(-time.Hour)), reply(416, forwarded, forAMinute))
			r.get()
			a := r.get(c.headers...)
			assert.Equal(t, c.status, a.StatusCode, "%v", c)
			assert.Equal(t, c.body, a.body, "%v", c)
			if c.body == "234" {
				assert.Equal(t, "bytes 2-4/10", a.Header.Get("Content-Range"))
				assert.Equal(t, "3", a.Header.Get("Content-Length"))
			}
			assert.Equal(t, all, r.get().body)
		})
	}
}

func TestTheCallersOwnConditionGoesToTheServerAsItIs(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		r.Script(reply(304, ""), ok("a", forAMinute, `ETag: "a"`), reply(304, "", `ETag: "b"`), reply(304, "", `ETag: "a"`))
		assert.Equal(t, 304, r.get(`If-None-Match: "z"`).StatusCode)
		assert.Equal(t, "a", r.get().body)
		time.Sleep(time.Minute)

		assert.Equal(t, 304, r.get(`If-None-Match: "b"`).StatusCode)
		assert.Equal(t, []string{`"b"`}, r.Requests()[2].Header["If-None-Match"])
		assert.Equal(t, 504, r.get("Cache-Control: only-if-cached").StatusCode, "that 304 was about another version")
		assert.Equal(t, 304, r.get(`If-None-Match: "a"`).StatusCode)
		assert.Equal(t, "a", r.get("Cache-Control: only-if-cached").body)
	})
}

func TestWithNoLastModifiedAConditionIsJudgedByAge(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Script(ok("x", forAMinute, "Age: 10"))
		r.get()
		assert.Equal(t, 304, r.get("If-Modified-Since: "+date(-10*time.Second)).StatusCode)
		assert.Equal(t, 200, r.get("If-Modified-Since: "+date(-11*time.Second)).StatusCode)
	})
}

func TestHeadUsesAnEntryButMakesNone(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		r.Script(ok("body", forAMinute))
		r.do(http.MethodHead, "/")
		assert.Equal(t, "body", r.get().body)
		head := r.do(http.MethodHead, "/")
		assert.True(t, head.cached())
		assert.Empty(t, head.body)
		assert.EqualValues(t, 4, head.ContentLength)
	})
}

func TestVariantsAreKeptSideBySide(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.Script(echo("Accept-Language", "Vary: accept-language"))
		for range 2 {
			assert.Equal(t, "en, de", r.get("Accept-Language: en, de").body)
			assert.Equal(t, "de, en", r.get("accept-language: de, en").body)
			assert.Empty(t, r.get().body)
		}
		assert.Equal(t, "en, de", r.get("Accept-Language: EN", "Accept-Language: de").body)
		assert.Equal(t, 3, r.Count())
	})
}

func TestEncodingsAreNotMixedUpWithoutVary(t *testing.T) {
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, err := w.Write([]byte("plain"))
	require.NoError(t, err)
	require.NoError(t, w.Close())

	eachProtocol(t, func(t *testing.T, r *rig) {
		r.Script(ok(zipped.String(), forAMinute, "Content-Encoding: gzip"))
		for range 2 {
			assert.Equal(t, zipped.String(), r.get("Accept-Encoding: gzip").body)
			decoded := r.get()
			assert.Equal(t, "plain", decoded.body)
			assert.True(t, decoded.Uncompressed)
		}
		assert.Equal(t, 2, r.Count())
		assert.False(t, r.get("Range: bytes=0-1").cached(), "offsets into a decoded body are not the server's")
	})
}
