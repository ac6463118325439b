package resume_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
	"github.com/keel/keel/resume"
)

func part(contentRange, body string) httptestutil.Reply {
	return httptestutil.Status(206).Header("ETag", `"v1"`).Header("Content-Range", contentRange).Body(body)
}

func withHeader(name, value string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set(name, value)
		next.ServeHTTP(w, req)
	})
}

// streamed answers with no Content-Length.
func streamed(status int, body string) http.Handler {
	return withHeader("ETag", `"v1"`, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_ = http.NewResponseController(w).Flush()
		fmt.Fprint(w, body)
	}))
}

func TestInAnyDoubtTheReaderGetsTheError(t *testing.T) {
	for name, c := range map[string]struct {
		step   http.Handler
		reason string
	}{
		"a new version":      {file(`"v2"`, "abcdefghij"), "changed"},
		"If-Range ignored":   {httptestutil.Status(206).Header("ETag", `"v2"`).Header("Content-Range", "bytes 4-9/10").Body("efghij"), "changed"},
		"another size":       {part("bytes 4-9/11", "efghij"), "changed"},
		"a failed If-Match":  {httptestutil.Status(412), "changed"},
		"Range ignored":      {httptestutil.OK(digits).Header("ETag", `"v1"`), "mismatch"},
		"gone":               {httptestutil.Status(404), "mismatch"},
		"a redirect":         {httptestutil.Status(302).Header("Location", "/new"), "mismatch"},
		"no ETag":            {httptestutil.Status(206).Header("Content-Range", "bytes 4-9/10").Body("efghij"), "mismatch"},
		"too early":          {part("bytes 3-9/10", "3456789"), "mismatch"},
		"too late":           {part("bytes 5-9/10", "56789"), "mismatch"},
		"too far":            {part("bytes 4-10/11", "456789x"), "mismatch"},
		"no size":            {part("bytes 4-9/*", "456789"), "mismatch"},
		"a wrong length":     {part("bytes 4-9/10", digits), "mismatch"},
		"an overlong stream": {withHeader("Content-Range", "bytes 4-9/10", streamed(206, digits)), "mismatch"},
		"another encoding":   {part("bytes 4-9/10", "efghij").Header("Content-Encoding", "br"), "mismatch"},
	} {
		t.Run(name, func(t *testing.T) {
			httptestutil.EachProtocolInMemory(t, func(t *testing.T, cfg httptestutil.Config) {
				d := newDownload(t, cfg, httptestutil.CutBody(4, v1()), c.step)
				got, err := d.read()
				require.Error(t, err)
				assert.Equal(t, "0123", got)
				assert.Equal(t, c.reason == "changed", errors.Is(err, resume.ErrChanged))
				assert.Equal(t, []string{c.reason}, d.events.Reasons(resume.Declined))
				assert.Equal(t, 2, d.server.Count())
			})
		})
	}
}

func gzipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	fmt.Fprint(w, text)
	_ = w.Close()
	return out.String()
}

func TestSomeBodiesAreNeverResumed(t *testing.T) {
	for name, c := range map[string]struct {
		step   http.Handler
		header http.Header
		reason string
	}{
		"a weak ETag":      {file(`W/"v1"`, digits), nil, "no_strong_etag"},
		"an unquoted ETag": {file(`v1`, digits), nil, "no_strong_etag"},
		"only a date":      {file("", digits), nil, "no_strong_etag"},
		"decompressed":     {withHeader("Content-Encoding", "gzip", file(`"v1"`, gzipped(digits))), nil, "decompressed"},
		"compressed live":  {withHeader("Content-Encoding", "br", streamed(200, digits)), nil, "compressed_stream"},
		"several ranges":   {v1(), http.Header{"Range": {"bytes=0-1,4-5"}}, "no_ranges"},
		"ranges refused":   {withHeader("Accept-Ranges", "none", streamed(200, digits)), nil, "no_ranges"},
		"trailers":         {withHeader("Trailer", "Digest", streamed(200, digits)), nil, "trailers"},
	} {
		t.Run(name, func(t *testing.T) {
			httptestutil.EachProtocolInMemory(t, func(t *testing.T, cfg httptestutil.Config) {
				d := newDownload(t, cfg, httptestutil.CutBody(4, c.step), v1())
				if c.header != nil {
					d.header = c.header
				}
				_, err := d.read()
				require.Error(t, err)
				assert.Equal(t, 1, d.server.Count())
				assert.Equal(t, []string{c.reason}, d.events.Reasons(resume.Declined))
			})
		})
	}
}

func TestOnlyAGetIsResumed(t *testing.T) {
	server := httptestutil.NewServer(t, httptestutil.CutBody(4, v1()), v1())
	client, err := keel.NewChain(&resume.Policy{}).WrapClient(server.Client())
	require.NoError(t, err)
	resp, err := client.Post(server.URL, "", nil)
	require.NoError(t, err)
	defer resp.Body.Close()
	_, err = io.ReadAll(resp.Body)
	assert.Equal(t, io.ErrUnexpectedEOF, err)
	assert.Equal(t, 1, server.Count())
}

func TestOddButSoundPartsAreAccepted(t *testing.T) {
	encoded := func(r httptestutil.Reply) http.Handler { return r.Header("Content-Encoding", "br") }
	for name, steps := range map[string][]http.Handler{
		"a size learnt late":   {httptestutil.CutBody(4, streamed(200, digits)), v1()},
		"less than was asked":  {httptestutil.CutBody(4, v1()), part("bytes 4-6/10", "456"), v1()},
		"a polite early end":   {httptestutil.CutBody(4, v1()), withHeader("Content-Range", "bytes 4-9/10", streamed(206, "45")), v1()},
		"only framing lost":    {httptestutil.CutBody(6, v1()), httptestutil.CutBody(4, withHeader("Content-Range", "bytes 6-9/10", streamed(206, "6789")))},
		"identity spelled out": {httptestutil.CutBody(4, withHeader("Content-Encoding", "identity", v1())), v1()},
		"a stored encoding":    {httptestutil.CutBody(4, encoded(part("bytes 0-9/10", digits))), encoded(part("bytes 4-9/10", "456789"))},
	} {
		t.Run(name, func(t *testing.T) {
			httptestutil.EachProtocolInMemory(t, func(t *testing.T, cfg httptestutil.Config) {
				d := newDownload(t, cfg, steps...)
				d.mustGive(digits)
				assert.Equal(t, len(steps), d.server.Count())
			})
		})
	}
}

// through opens a GET that is answered in memory by each of steps in turn, with
// its body cut after so many bytes. An error comes with the last of them.
func through(t require.TestingT, header http.Header, steps []http.Handler, cuts []int) io.ReadCloser {
	transport, err := keel.NewChain(&resume.Policy{}, keel.PolicyFunc(func(req *http.Request, _ http.RoundTripper) (*http.Response, error) {
		if len(steps) == 0 {
			return nil, errors.New("the script has ended")
		}
		w := httptest.NewRecorder()
		steps[0].ServeHTTP(w, req)
		resp := w.Result()
		if cuts[0] < w.Body.Len() {
			resp.Body = io.NopCloser(iotest.DataErrReader(io.MultiReader(io.LimitReader(w.Body, int64(cuts[0])), iotest.ErrReader(io.ErrUnexpectedEOF))))
		}
		steps, cuts = steps[1:], cuts[1:]
		return resp, nil
	})).Wrap(nil)
	require.NoError(t, err)
	req, err := http.NewRequest(http.MethodGet, "http://files.test/", http.NoBody)
	require.NoError(t, err)
	req.Header = header
	resp, err := transport.RoundTrip(req)
	require.NoError(t, err)
	return resp.Body
}

func TestTheReaderNeverGetsAWrongByte(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		content := rapid.StringMatching(`[a-z]{1,40}`).Draw(t, "content")
		want, header := content, http.Header(nil)
		if rapid.Bool().Draw(t, "ranged") {
			first := rapid.IntRange(0, len(content)-1).Draw(t, "first")
			last := rapid.IntRange(first, len(content)-1).Draw(t, "last")
			want, header = content[first:last+1], http.Header{"Range": {fmt.Sprintf("bytes=%d-%d", first, last)}}
		}
		cuts := rapid.SliceOfN(rapid.IntRange(1, 20), 1, 10).Draw(t, "cuts")
		changesAt := rapid.IntRange(1, len(cuts)).Draw(t, "changes at")
		steps, available := make([]http.Handler, len(cuts)), 0
		for i := range steps {
			steps[i] = file(`"v2"`, strings.ToUpper(content))
			if i < changesAt {
				steps[i], available = file(`"v1"`, content), available+cuts[i]
			}
		}

		body := through(t, header, steps, cuts)
		defer body.Close()
		got, err := io.ReadAll(body)
		require.Equal(t, want[:min(available, len(want))], string(got))
		require.Equal(t, available >= len(want), err == nil, "%v", err)
	})
}

// A part is read only if its Content-Range says that it is the next.
func FuzzContentRange(f *testing.F) {
	for _, seed := range []string{"bytes 4-9/10", "BYTES 04-9/10", "bytes 4-9/*", "bytes */10", "bytes +4-9/10", "bytes 4-9223372036854775807/10"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, contentRange string) {
		body := through(t, nil, []http.Handler{v1(), part(contentRange, "456789")}, []int{4, 10})
		defer body.Close()
		got, err := io.ReadAll(body)
		if len(got) > 4 || err == nil {
			assert.Regexp(t, `^(?i:bytes) 0*4-0*9/0*10$`, contentRange)
			assert.Equal(t, digits, string(got))
		}
	})
}
