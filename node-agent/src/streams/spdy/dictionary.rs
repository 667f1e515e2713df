//! The bytes from which SPDY/3 starts its header compression. The protocol fixes every one of them,
//! and zlib refuses a dictionary whose checksum differs.

/// Each of these comes behind its length.
const WORDS: &str = "\
    options|head|post|put|delete|trace|accept|accept-charset|accept-encoding|accept-language|acc\
    ept-ranges|age|allow|authorization|cache-control|connection|content-base|content-encoding|co\
    ntent-language|content-length|content-location|content-md5|content-range|content-type|date|e\
    tag|expect|expires|from|host|if-match|if-modified-since|if-none-match|if-range|if-unmodified\
    -since|last-modified|location|max-forwards|pragma|proxy-authenticate|proxy-authorization|ran\
    ge|referer|retry-after|server|te|trailer|transfer-encoding|upgrade|user-agent|vary|via|warni\
    ng|www-authenticate|method|get|status|200 OK|version|HTTP/1.1|url|public|set-cookie|keep-ali\
    ve|origin";

/// This follows as it is.
const REST: &str = "\
    10010120120220520630030230330430530630740240540640740840941041141241341441541641750250450520\
    3 Non-Authoritative Information204 No Content301 Moved Permanently400 Bad Request401 Unautho\
    rized403 Forbidden404 Not Found500 Internal Server Error501 Not Implemented503 Service Unava\
    ilableJan Feb Mar Apr May Jun Jul Aug Sept Oct Nov Dec 00:00:00 Mon, Tue, Wed, Thu, Fri, Sat\
    , Sun, GMTchunked,text/html,image/png,image/jpg,image/gif,application/xml,application/xhtml+\
    xml,text/plain,text/javascript,publicprivatemax-age=gzip,deflate,sdchcharset=utf-8charset=is\
    o-8859-1,utf-,*,enq=0.";

pub fn bytes() -> Vec<u8> {
    let mut bytes = Vec::new();
    for word in WORDS.split('|') {
        bytes.extend((word.len() as u32).to_be_bytes());
        bytes.extend(word.bytes());
    }
    bytes.extend(REST.bytes());
    bytes
}
