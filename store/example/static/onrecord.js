// Built from store/typescript (e4932b0cf5bbb593) by `python -m scripts.bundle_client`.
var _="The service cannot be reached. Try again shortly.",d=class extends Error{constructor(e,s=0,n,i){super(e);this.status=s;this.code=n;this.retryAfter=i}status;code;retryAfter;name="OnRecordError"},
k=()=>new d("This session is not valid. Sign in again.",401,"token_expired"),x=class{#e;#n;constructor(t){if(typeof t?.url!="string")throw new TypeError("url: give the service's address.");if(!t.token)
throw new TypeError("token: give a user token, a key, or a function that fetches one.");this.#e=t}call(t,...[e,s]){return this.request(t,e,s)}async request(t,e={},s={}){let{method:n,path:i,body:o}=$(t,
e),l=s.idempotencyKey??crypto.getRandomValues(new Uint32Array(4)).join("-"),c=n==="GET"?void 0:{"content-type":"application/json","idempotency-key":l},a=s.maxRetries??this.#e.maxRetries??5;for(let u=0;;u++){
let f=n==="GET"?j(s.signal,AbortSignal.timeout(6e4)):s.signal;try{let g=await(await this.#r(i,{method:n,headers:c,body:o,signal:f})).json();return s.onConnection?.(!0),g}catch(g){await I(g,u,{...s,maxRetries:a})}}}async*list(t,...[
e,s]){for(let n=e;;){let{data:i,next_page:o}=await this.request(t,n,s);if(yield*i,!o)return;n={...n,page:o}}}async*follow(t,e={}){let{after:s}=e;for(let n=0,i=!1;;n++){let o=new AbortController,l=j(e.
signal,o.signal),{path:c}=$("GET /v1/runs/{run_id}/events",{run_id:t,after:s});try{let a=await L(this.#r(c,{signal:l}),6e4),u=this.#n;e.onConnection?.(!0);for await(let{id:f,data:g}of V(a)){e.signal?.
throwIfAborted();let p=JSON.parse(g);if(p.type==="error"){if(p.error.type!=="authentication_error")throw R(p.error,400);if(i||!this.#s(u))throw R(p.error,401);i=!0;break}if([s,n,i]=[f,0,!1],yield{...p,
id:f},p.type==="run_end")return}if(s==="end")return;if(!i)throw new d(_)}catch(a){await I(a,n,{...e,maxRetries:e.maxRetries??1/0})}finally{o.abort()}}}async*snapshots(t,e){let s=[],n="",i=()=>[...s,n].
filter(Boolean).join(`

`);for await(let o of this.follow(t,e))if(o.type==="content_block_delta"&&o.delta.type==="text_delta")n+=o.delta.text,yield i();else if(o.type==="reset")n="",yield i();else if(o.type==="message_stored")
s.push(n),n="";else if(o.type==="run_end"&&o.run.error)throw new d(o.run.error.message,502,o.run.error.type)}async#r(t,e,s=!1){let{url:n,token:i,fetch:o=fetch}=this.#e,l=this.#n??=(async()=>typeof i==
"string"?i:i())(),c=await l.catch(g=>{throw this.#s(l),Object.assign(new d("You could not be signed in.",401,"token_unavailable"),{cause:g})});if(!/^[!-~]+$/.test(c??""))throw this.#s(l),k();let a={...e.
headers,authorization:`Bearer ${c}`},u=await o(n.replace(/\/$/,"")+t,{...e,headers:a});if(u.ok)return u;let f=await u.json().catch(()=>null);if(u.status===401&&!s&&this.#s(l))return this.#r(t,e,!0);throw R(
f?.error,u.status,u.headers.get("retry-after"))}#s(t){return this.#n===t&&(this.#n=void 0),typeof this.#e.token!="string"}};function $(r,{body:t,...e}){let[s,n]=r.split(" ");if(!n?.startsWith("/"))throw new TypeError(
`route: write it as "GET /v1/\u2026", not "${r}".`);let i=n.replace(/{(\w+)}/g,(c,a)=>{let u=String(e[a]??"");if(/^\.{0,2}$/.test(u))throw new TypeError(`${a}: give an id.`);return delete e[a],encodeURIComponent(
u)}),o=Object.entries(e).filter(([,c])=>c!=null),l=String(new URLSearchParams(o.map(([c,a])=>[c,String(a)])));return{method:s,path:l?`${i}?${l}`:i,body:JSON.stringify(t)}}function R(r,t,e){let s=t===413?
"That is too large to send.":_,n=r?.details?.error_code??r?.type;return new d(r?.message??s,t,n,Number(e)||void 0)}async function I(r,t,e){e.signal?.throwIfAborted();let s=r instanceof d?r:Object.assign(
new d(_),{cause:r}),n=s.status===0||s.status>=502,i=s.status===429&&(s.retryAfter??1/0)<=10;if(!(n||i)||t>=e.maxRetries)throw s;n&&e.onConnection?.(!1);let o=Math.min(250*2**t,5e3)*(.5+Math.random()/2);
await E(i?s.retryAfter*1e3:o,e.signal)}function E(r,t){return new Promise((e,s)=>{t?.throwIfAborted();let n=()=>{clearTimeout(i),t?.removeEventListener("abort",n),t?.aborted?s(t.reason):e()},i=setTimeout(
n,r);t?.addEventListener("abort",n)})}var j=(r,t)=>r?AbortSignal.any([r,t]):t;function L(r,t){return new Promise((e,s)=>{let n=setTimeout(()=>s(new d(_)),t);r.then(e,s).finally(()=>clearTimeout(n))})}
async function*V(r){let t=r.body.pipeThrough(new TextDecoderStream).getReader();for(let e="";;){let{done:s,value:n}=await L(t.read(),8e3);if(s)return;let i=(e+n).split(`

`);e=i.pop();for(let o of i){let l=o.split(`
`),c=u=>l.filter(f=>f.startsWith(u)).map(f=>f.slice(u.length)),a=c("data: ").join(`
`);a&&(yield{id:c("id: ")[0],data:a})}}}var X=20<<20,N=["image/jpeg","image/png","image/gif","image/webp"];async function Y(r){let t=r.name||"File",e=o=>new d(`${t} ${o}`,400,"unsupported_file");if(!r.size)throw e("is empty.");if(r.size>X)throw e(
"is larger than 20 MB.");let s=new Uint8Array(await r.arrayBuffer()),n=r.type.split(";")[0];if(N.includes(n)||n==="application/pdf"){let o={type:"base64",media_type:n,data:z(s)};return N.includes(n)?{
type:"image",source:o}:{type:"document",title:t,source:o}}let i=n==="text/csv"||/\.csv$/i.test(t);if(!(i||n.startsWith("text/")||/\.(txt|md|log|json)$/i.test(t)))throw e("cannot be attached. Choose an\
 image, a PDF, or a text or CSV file.");try{let o=new TextDecoder("utf-8",{fatal:!0}).decode(s);return{type:"document",title:t,source:{type:"text",media_type:i?"text/csv":"text/plain",data:o}}}catch{throw e(
"is not UTF-8 text. Save it as UTF-8, and attach it again.")}}function z(r){let t="";for(let e=0;e<r.length;e+=8192)t+=String.fromCharCode(...r.subarray(e,e+8192));return btoa(t)}function T(r,t,e){let s=`onrecord:${r}:${t}`;try{sessionStorage.removeItem(s),(Array.isArray(e)?e.length:e)&&sessionStorage.setItem(s,JSON.stringify(e))}catch{}}function w(r,t){try{return JSON.parse(sessionStorage.
getItem(`onrecord:${r}:${t}`)??"null")}catch{return null}}var C=(r,t)=>r===t?r:[r,t].filter(Boolean).join(`

`);var F="GET /v1/conversations/{conversation_id}/messages";async function O(r,t,e,s){let n={conversation_id:t},i=()=>r.call("GET /v1/conversations/{conversation_id}",n,s),o=({active_run:h,last_run:m})=>h??
m,l=await i(),c=o(l),a=c?await r.call("GET /v1/runs/{run_id}",{run_id:c},s):null;if(l.active_run&&(l=await i()),o(l)!==c)return O(r,t,e,s);let{head:u}=l,f={...n,head:u??"root"},[g,p]=await Promise.all(
[u?H(r,t,u,e,s):[],Q(r.list("GET /v1/conversations/{conversation_id}/branches",f,s))]),S=K(g,p).map((h,m)=>h===e[m]||JSON.stringify(h)===JSON.stringify(e[m])?e[m]:h);if(!a||g.some(h=>h.run_id===a.id))
return{conversation:l,run:a,messages:S,unsent:[]};if(!a.ended_at){let h=a.waiting_input.map((m,J)=>({...m,id:`${a.id}/${J}`,pending:!0}));return{conversation:l,run:a,messages:[...S,...h],unsent:[]}}let D=a.
waiting_input;if(a.error&&a.input_message_ids.length&&P(a,l)){let h={...n,head:a.input_message_ids.at(-1),order:"desc",limit:a.input_message_ids.length};D=(await r.call(F,h,s)).data.reverse()}let U=D.
filter(({role:h})=>h==="user").flatMap(({content:h})=>h);return{conversation:l,run:a,messages:S,unsent:U}}var P=(r,{updated_at:t})=>Date.parse(r.ended_at??"")>=Date.parse(t);async function H(r,t,e,s,n){
let i=new Map(s.map((c,a)=>[c.pending?"":c.id,a])),o={conversation_id:t,head:e,order:"desc",limit:s.length?30:1e3},l=[];for await(let c of r.list(F,o,n)){let a=l.length<10?void 0:i.get(c.id);if(a!==void 0)
return[...s.slice(0,a+1),...l.reverse()];l.push(c)}return l.reverse()}function K(r,t){let e=r.map(n=>n.versions?{...n,versions:void 0}:n),s=new Map(r.map((n,i)=>[n.id,i]));for(let{parent_id:n,children:i,
current:o}of t){if(!o)continue;let l=s.get(o)??Math.min((s.get(n??"")??-1)+1,r.length-1);if(l<0||!s.has(o)&&n&&!s.has(n))continue;let c={index:i.findIndex(({id:a})=>a===o),heads:i.map(a=>a.leaf_id)};e[l]=
{...e[l],versions:c}}return e}async function Q(r){let t=[];for await(let e of r)t.push(e);return t}var Z={idle:"",loading:"Loading\u2026",sending:"Sending\u2026",queued:"Waiting for its turn\u2026",thinking:"Thinking\u2026",writing:"",stalled:"The answer has paused. Waiting for it to go on\u2026",compacting:"\
Compacting: summarising the earlier messages\u2026",retrying:"The model did not answer. Trying again\u2026",tools:"Using a tool\u2026",approval:"Waiting for your approval."},v=({status:r})=>!["idle","\
loading","tools","approval"].includes(r);function tt({status:r,isConnected:t,retryIn:e}){return t?r!=="retrying"||!e?Z[r]:`The model did not answer. Trying again in ${e<120?`${e} s`:`${Math.round(e/60)}\
 min`}\u2026`:"Connection lost. Reconnecting\u2026"}var et={cancelled:"Stopped",max_tokens:"Cut off at the length limit",model_context_window_exceeded:"Cut off: this conversation is too long",server_timeout:"\
Cut off at the time limit",refusal:"The assistant declined to answer this"},st=r=>et[r.stop_reason??""]??"",b=({content:r})=>r.map(t=>t.type==="text"?t.text:"").join(""),A=({content:r})=>r.filter(t=>t.
type==="image"||t.type==="document");var nt=60,it=500,rt=5e3,ot=5e3,G=["draft","files","editing"],y="/v1/conversations/{conversation_id}",B=class{state;#e;#n=new Set;#r;#s;#i;#m=Promise.resolve();#y=Promise.resolve(!0);#a=0;#h=0;#l=null;#w=null;#_;#c;constructor(t,e=null){
this.#e=t;let s={draft:"",files:[],editing:null};this.state={id:e||null,title:null,messages:[],status:"loading",isConnected:!0,retryIn:0,error:null,...s}}subscribe=t=>{if(this.#n.add(t),!this.#i){this.#p();
for(let e of["focus","visibilitychange"])globalThis.addEventListener?.(e,this.refresh)}return()=>{if(this.#n.delete(t),!this.#n.size){for(let e of["focus","visibilitychange"])globalThis.removeEventListener?.(
e,this.refresh);clearTimeout(this.#c),this.#i?.abort(),this.#i=void 0}}};refresh=()=>{this.#i&&!this.#a&&!v(this.state)&&this.#p()};setDraft=t=>this.#t({draft:t});setFiles=t=>this.#t({files:t});setEditing=t=>this.#t(
{editing:t});setError=t=>this.#t({error:this.#w=t});async send(t=this.state.draft,e=this.state.files){let s=await this.#g(async()=>{await this.#u({messages:[W(t,e)],close_tool_calls:!0},t||"Attachment");
let{draft:n}=this.state,i=this.state.files.filter(o=>!e.includes(o));this.#t({draft:n.startsWith(t)?n.slice(t.length).trimStart():n,files:i})});return s||this.#S(t,e),s}async edit(t,e,s=[]){let n=this.
state.messages.find(o=>o.id===t),i=await this.#g(async()=>{if(n?.role!=="user"||n.pending)throw new d("That message cannot be edited.",400);await this.#u({messages:[W(e,[...A(n),...s])],parent_id:n.parent_id??
"root"}),this.#t({editing:null})});return i||this.#t({editing:{id:t,text:e}}),i}regenerate(t){return this.#g(async()=>{let{messages:e}=this.state,n=(t?e.slice(0,e.findIndex(o=>o.id===t)+1):e).findLast(
({role:o})=>o==="user");if(!n)throw new d("There is nothing to answer.",400,"nothing_to_answer");let i=this.#r;if(i&&n===e.findLast(({role:o})=>o==="user")){if(q(i)==="tools")throw new d("A tool is at\
 work. Wait for it, or send a message.",409,"busy");if(i.run?.status==="failed"||i.run?.status==="cancelled")try{return await this.#u({})}catch(o){if(!["nothing_to_answer","tool_calls_pending"].includes(
M(o).code??""))throw o}}await this.#u({parent_id:n.id})})}async stop(){this.#h++;let t=await this.#o(async e=>{this.#l&&await this.#e.call("POST /v1/runs/{run_id}/cancel",{run_id:this.#l},e)});return this.#h--,
t}switchTo(t){return this.#o(e=>this.#e.call(`PATCH ${y}`,this.#d({head:t}),e))}approve(t,e){return this.#o(s=>this.#e.call(`POST ${y}/approvals`,this.#d({tool_use_id:t,approved:e}),s))}rate(t,e,s){return this.#o(
async n=>{await this.#e.call(`POST ${y}/feedback`,this.#d({message_id:t,rating:e,comment:s}),n);let i=e&&{rating:e,comment:s??null};this.#t({messages:this.state.messages.map(o=>o.id===t?{...o,feedback:i}:
o)})})}writeTitle(){return this.#o(t=>this.#e.call(`POST ${y}/title`,this.#d({}),t))}#d(t){return{conversation_id:this.state.id??"",body:t}}#f(t){return{signal:t,onConnection:e=>e===this.state.isConnected||
this.#t({isConnected:e})}}async#g(t){return v(this.state)&&!this.#h?(this.setError(new d("An answer is being written. Wait for it, or stop it.",409,"busy")),!1):(this.#t({status:"sending"}),this.#o(async()=>{
this.#r||await this.#m,this.#i?.abort(),this.#t({status:"sending"}),await t()}))}async#u(t,e=""){let[s,n]=[this.#e,this.#f()],i=[...e.trim().split(`
`)[0]].slice(0,nt).join(""),o=this.state.id??(await s.call("POST /v1/conversations",{body:{title:i}},n)).id,l={...t,expected_head:this.#r?.conversation.head??"root",background:!0};try{this.#l=(await s.
call(`POST ${y}/runs`,{conversation_id:o,body:l},n)).id}catch(c){throw this.state.id||await s.call(`DELETE ${y}`,{conversation_id:o},{maxRetries:0}).catch(()=>{}),c}if(!this.state.id){for(let c of G)this.#s&&
T(this.#s,c,null);this.#s=o,this.#t({id:o})}}#o(t){return this.#a++,this.setError(null),this.#y=this.#y.then(async()=>{let e=await t(this.#f()).then(()=>null,M);this.#a--,e&&this.setError(e);let s=this.#p();
return e?.status!==0&&await s,!e})}#p(){this.#i?.abort();let t=new AbortController,{signal:e}=t;this.#n.size&&(this.#i=t);let s={...this.#f(e),maxRetries:this.#i?1/0:void 0},n=this.#T(s);return(async()=>{
for(let i=await n;i&&this.#i===t&&await this.#R(i,s);)i=await this.#T(s)})().catch(i=>{e.aborted||this.#t({status:"idle",isConnected:!0,error:M(i)})}),this.#m=n.catch(()=>{})}async#T(t){let{id:e}=this.
state;if(!e)return this.#b(this.#s??`user:${(await this.#e.call("GET /v1/tokens/current",{},t)).user}`),void(this.#a||this.#t({status:"idle"}));let s=await O(this.#e,e,this.state.messages,t);t.signal?.
throwIfAborted();let{conversation:n,run:i,messages:o,unsent:l}=this.#r=s;this.#l=i&&!i.ended_at?i.id:null,this.#b(e),i&&l.length&&(this.#_??w(e,"returned"))!==i.id&&(T(e,"returned",this.#_=i.id),this.#S(
b({content:l}),A({content:l})));let c=i?.error&&P(i,n)?i.error:null,a=this.#w??(c&&new d(c.message,502,c.type));return this.#t({title:n.title,messages:o,status:q(s),error:a}),s}async#R({conversation:t,
run:e},s){if(e&&!e.ended_at){let n=new Set(this.state.messages.map(({id:i})=>i));for await(let i of this.#e.follow(e.id,s)){if(e.status==="queued"&&i.type!=="run_start"||i.type==="run_end")break;this.#x(
i,n)}return!0}if(!t.waiting_run)return!1;for(let n=it;;n=Math.min(n*1.2,rt)){await E(n,s.signal);let i=await this.#e.call(`GET ${y}`,{conversation_id:t.id},s);if(JSON.stringify(i)!==JSON.stringify(t))
return!0}}#x(t,e){let s=this.state.messages.at(-1),n=s?.pending&&s.role==="assistant"?s:void 0,i=n?this.state.messages.slice(0,-1):this.state.messages,o=(l,...c)=>this.#t({status:l,messages:[...i,...c]});
t.type==="reply_start"&&!e.has(t.message_id)?o("thinking",{id:t.message_id,role:"assistant",content:[],pending:!0}):t.type==="content_block_delta"&&n?(o("writing",{...n,content:[{type:"text",text:b(n)+
t.delta.text}]}),this.#c=setTimeout(()=>this.#t({status:"stalled"}),ot)):t.type==="message_stored"&&!e.has(t.message.id)?o("thinking",t.message):t.type==="reset"?o("thinking"):t.type==="compacting"?this.#t(
{status:"compacting"}):t.type==="retrying"&&this.#v(Date.now()+t.seconds*1e3)}#v(t){let e=Math.max(0,Math.ceil((t-Date.now())/1e3));this.#t({status:"retrying",retryIn:e}),e&&(this.#c=setTimeout(()=>this.#v(
t),1e3))}#b(t){if(this.#s)return;let{draft:e,files:s,editing:n}=this.state,i={draft:C(w(t,"draft")??"",e),files:[...w(t,"files")??[],...s],editing:n??w(t,"editing")};this.#s=t,this.#t(i)}#S(t,e){let{draft:s,
files:n}=this.state;this.#t({draft:s.startsWith(t)?s:C(t,s),files:[...new Set([...e,...n])]})}#t(t){t.status&&clearTimeout(this.#c),this.state={...this.state,...t};for(let e of G)this.#s&&e in t&&T(this.#s,
e,t[e]);for(let e of[...this.#n])e()}};function W(r,t){if(!r.trim()&&!t.length)throw new d("Write a message first.",400,"empty_content");return{role:"user",content:t.length?[...t,...r.trim()?[{type:"t\
ext",text:r}]:[]]:r}}function q({conversation:r,run:t,messages:e}){return t&&!t.ended_at?t.status==="queued"?"queued":"thinking":r.waiting_run?(e.at(-1)?.content??[]).some(n=>n.type==="tool_use"&&n.approval===
"required")?"approval":"tools":"idle"}function M(r){return r instanceof d?r.code==="authentication_error"?k():r:new d(String(r),400)}export{B as Chat,x as Client,d as OnRecordError,Y as attach,v as isBusy,st as noteOn,tt as statusText,b as textOf};
