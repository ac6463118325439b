package main

func Example() {
	main()
	// Output:
	// http.DefaultClient  attempts: 1  503 Service Unavailable "busy"
	// keel.NewClient()    attempts: 3  200 OK "hello"
}
